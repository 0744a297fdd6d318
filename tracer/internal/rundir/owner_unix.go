//go:build unix

package rundir

import (
	"io/fs"
	"syscall"
)

func haveSameOwner(a, b fs.FileInfo) bool {
	return a.Sys().(*syscall.Stat_t).Uid == b.Sys().(*syscall.Stat_t).Uid
}
