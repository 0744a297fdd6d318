//go:build linux && cgo

package keeper

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/recorder"
	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
)

// OutcomeCommand, under `gpuprof slurm`, must call ServeOutcome.
const OutcomeCommand = "add-outcome"

const outcomeTimeout = 2 * time.Minute

// outcomeRequest asks for a job's final state to be put in its run.
type outcomeRequest struct {
	UID, GID string
	Dir      string
	tracer.Outcome
}

// send has another process do it, since the run is for the job's user to read and write.
func (r outcomeRequest) send() error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), outcomeTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "/proc/self/exe", "slurm", OutcomeCommand)
	command.Args[0], command.Stdin = "gpuprof", bytes.NewReader(text)
	if said, err := command.CombinedOutput(); err != nil {
		cause, _, _ := strings.Cut(strings.TrimPrefix(string(said), "gpuprof: "), "\n")
		return fmt.Errorf("cannot note in %s that the job ended as %s (%w): %s", r.Dir, r.State, err, cause)
	}
	return nil
}

// ServeOutcome starts as root. A process that changes its own ids is closed to its new user's debugger.
func ServeOutcome(request io.Reader) error {
	var r outcomeRequest
	if json.NewDecoder(request).Decode(&r) != nil {
		return errors.New("this command is for gpuprof's own use; use `gpuprof slurm epilog`")
	}
	if err := recorder.BecomeJobsUser(r.UID, r.GID); err != nil {
		return fmt.Errorf("cannot become user %s: %w; run the hooks as root", r.UID, err)
	}
	return tracer.AddOutcome(r.Dir, r.Outcome, func() ([]byte, error) {
		var text bytes.Buffer
		whole, err := report.Gather(r.Dir)
		if err == nil {
			err = whole.WriteText(&text)
		}
		return text.Bytes(), err
	})
}
