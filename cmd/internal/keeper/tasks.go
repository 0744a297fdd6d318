//go:build linux && cgo

package keeper

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuprof/gpuprof/slurm"
)

// Offer is the place of a job's Python hook, by the name that slurm/task-prolog.sh gives it.
type Offer string

func (o Offer) link() string { return filepath.Join(slurm.OffersDir, string(o)) }

// Promise has the job's first tasks wait a moment for Make.
func (o Offer) Promise() {
	slurm.MakeOffersDir()
	_ = os.WriteFile(o.link()+".soon", nil, 0o600)
}

// Make takes the variables that the recorder has for the job, which are none if it has no hook.
func (o Offer) Make(variables []string) {
	_ = os.Remove(o.link())
	for _, variable := range variables {
		// Anybody can read a link, so it stops above the hook's directory, whose name is secret.
		if pipe, isPipe := strings.CutPrefix(variable, "GPUPROF_MARKS="); isPipe {
			_ = os.Symlink(filepath.Dir(filepath.Dir(pipe)), o.link())
		}
	}
	_ = os.Remove(o.link() + ".soon")
}

// Withdraw is for the job's end.
func (o Offer) Withdraw() { o.Make(nil) }
