//go:build linux && cgo

package capability

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

const diskTimeout = 5 * time.Second

func (t *trial) processes() Result {
	follower := tree.Follow(os.Getpid(), nil)
	defer follower.Close()
	if follower.Refusal == nil {
		return works("perf events")
	}
	why := follower.Refusal.Error() + "; /proc is polled instead, once a second"
	setting, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	switch paranoia, err := strconv.Atoi(strings.TrimSpace(string(setting))); {
	case err != nil:
		return fails(why, "boot a kernel built with CONFIG_PERF_EVENTS=y")
	case paranoia > 2 && errors.Is(follower.Refusal, os.ErrPermission) && os.Geteuid() != 0:
		return fails(why, "run as root, or `sudo sysctl kernel.perf_event_paranoid=2`")
	case underSeccomp():
		return fails(why, "allow perf_event_open in the seccomp filter, as Docker does with --cap-add PERFMON")
	}
	return fails(why, "run as root, or raise `ulimit -l` and `ulimit -n`")
}

func (t *trial) runDirectory() Result {
	err, inTime := host.Begin(diskTimeout, func() error {
		claimed, err := rundir.Claimant{RunID: "doctor"}.Claim(filepath.Join(t.Dir, ".gpuprof-doctor-"+rand.Text()))
		if err == nil {
			claimed.Release()
		}
		return err
	})()
	const elsewhere = "name another directory with `gpuprof run -o DIR`"
	switch {
	case !inTime:
		return unknown(fmt.Sprintf("its file system gave no answer in %v", diskTimeout), "check the file system, or "+elsewhere)
	case err == nil:
		return works("made and removed one")
	case rundir.IsFull(err):
		return fails("the disk or the quota is full", "free some space, or "+elsewhere)
	case errors.Unwrap(err) != nil:
		err = errors.Unwrap(err) // Without the name that was made up for the trial.
	}
	return fails(err.Error(), elsewhere)
}
