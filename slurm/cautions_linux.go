package slurm

import (
	"fmt"
	"os/exec"

	"golang.org/x/sys/unix"
)

// Cautions lists the settings that are sound, but that this machine or its slurm.conf keeps from working as written.
func (c Config) Cautions(conf Conf) (cautions []string) {
	for _, setting := range [][2]string{{"hook_dir", c.HookDir}, {"store", c.Store}, {"textfile_dir", c.TextfileDir}} {
		var mount unix.Statfs_t
		switch name, dir, err := setting[0], setting[1], unix.Statfs(setting[1]+"/", &mount); {
		case dir == "":
		case err != nil:
			cautions = append(cautions, fmt.Sprintf("cannot use %s %s here: %v; make it on each node", name, dir, err))
		case name == "hook_dir" && mount.Flags&unix.ST_NOEXEC != 0:
			cautions = append(cautions, fmt.Sprintf(
				"hook_dir %s is mounted noexec here, so the hook goes to /tmp, /var/tmp or /dev/shm, if one is not; "+
					"name a directory that programs may run from", dir))
		}
	}
	// The hooks look for the default beside slurmd.
	if _, err := exec.LookPath(c.Squeue); err != nil && c.Squeue != "" && c.Squeue != "squeue" {
		cautions = append(cautions,
			fmt.Sprintf("cannot run squeue %q here, so no job gets its final state; give the program's path alone", c.Squeue))
	}
	if c.Capture == "auto" && conf.IsWhole && conf.Value("taskprolog") == "" {
		cautions = append(cautions,
			confPath()+" has no TaskProlog, so no job can be captured; add it as docs/slurm.md shows")
	}
	return cautions
}
