//go:build !unix

package rundir

import "io/fs"

func haveSameOwner(_, _ fs.FileInfo) bool { return true }
