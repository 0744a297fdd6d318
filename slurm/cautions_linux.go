package slurm

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Cautions lists the settings that are sound, but that this machine or its slurm.conf keeps from working as written.
func (c Config) Cautions(conf Conf) (cautions []string) {
	var mount unix.Statfs_t
	if c.HookDir != "" {
		if err := unix.Statfs(c.HookDir, &mount); err != nil {
			cautions = append(cautions,
				fmt.Sprintf("cannot use hook_dir %s here: %v; make it on each node", c.HookDir, err))
		} else if mount.Flags&unix.ST_NOEXEC != 0 {
			cautions = append(cautions, fmt.Sprintf(
				"hook_dir %s is mounted noexec here, so the hook goes to /tmp, /var/tmp or /dev/shm, if one is not; "+
					"name a directory that programs may run from", c.HookDir))
		}
	}
	if c.Capture == "auto" && conf.IsWhole && conf.Value("taskprolog") == "" {
		cautions = append(cautions,
			confPath()+" has no TaskProlog, so no job can be captured; add it as docs/slurm.md shows")
	}
	return cautions
}
