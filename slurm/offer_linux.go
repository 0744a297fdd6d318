package slurm

import (
	"os"
	"path/filepath"
	"strings"
)

// offersDir is where task-prolog.sh and enroot-hook.sh look for a job's Python hook.
// Users can look in it, and cannot list it.
const offersDir, offersMode = "/run/gpuprof-tasks", 0o711

func (j Job) offer() string { return filepath.Join(offersDir, j.Name()) }

// PromiseHook has the job's first tasks wait a moment for OfferHook.
func (j Job) PromiseHook() {
	makeOpenDir(offersDir, offersMode)
	_ = os.WriteFile(j.offer()+".soon", nil, 0o600)
}

// OfferHook takes the variables that the recorder has for the job's tasks. With none, it withdraws the offer.
func (j Job) OfferHook(variables []string) {
	_ = os.Remove(j.offer())
	for _, variable := range variables {
		// Anybody can read a link, so it stops above the hook's directory, whose name is secret.
		if pipe, isPipe := strings.CutPrefix(variable, "GPUPROF_MARKS="); isPipe {
			_ = os.Symlink(filepath.Dir(filepath.Dir(pipe)), j.offer())
		}
	}
	_ = os.Remove(j.offer() + ".soon")
}
