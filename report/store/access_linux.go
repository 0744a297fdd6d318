package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
)

// asOwner lets root write where a file server does not trust it. The work must stay on its goroutine.
func asOwner(store string, work func() error) error {
	// An empty directory above may be a mount point with nothing mounted, where the jobs would be lost.
	if above, err := os.Open(filepath.Dir(store)); err == nil {
		if names, _ := above.Readdirnames(1); len(names) > 0 {
			_ = makeDir(store, 0o755) // Stat tells why not.
		}
		_ = above.Close()
	}
	var top unix.Stat_t
	if err := unix.Stat(store, &top); err != nil {
		return &fs.PathError{Op: "open", Path: store, Err: err}
	}
	if os.Geteuid() != 0 || top.Uid == 0 {
		return work()
	}
	done := make(chan error)
	go func() {
		// These ids are the thread's alone, and it ends with this goroutine.
		runtime.LockOSThread()
		_, _ = unix.Setfsgid(int(top.Gid)), unix.Setfsuid(int(top.Uid))
		done <- work()
	}()
	return <-done
}

// makeDir refuses one that somebody else has made, or could write in.
func makeDir(path string, mode uint32) error {
	err := unix.Mkdir(path, 0o700)
	var made unix.Stat_t
	if (err == nil || errors.Is(err, fs.ErrExist)) && unix.Lstat(path, &made) == nil {
		if err == nil {
			return unix.Chmod(path, mode|made.Mode&unix.S_ISGID)
		}
		var above unix.Stat_t
		_ = unix.Stat(filepath.Dir(path), &above)
		isTrusted := made.Uid == 0 || made.Uid == above.Uid || int(made.Uid) == os.Geteuid()
		if made.Mode&unix.S_IFMT != unix.S_IFDIR || !isTrusted || made.Mode&0o002 != 0 {
			return fmt.Errorf("%s is not a directory that only the store's owner can write in", path)
		}
		return nil
	}
	return &fs.PathError{Op: "mkdir", Path: path, Err: err}
}

// makeUserDir makes one that its user can read and cannot change, and that other users cannot enter.
// closed says why that user cannot either.
func makeUserDir(store, tree string, uid uint32) (dir string, closed, err error) {
	dir = jobs.UserDir(store, tree, uid)
	if err = makeDir(filepath.Dir(dir), 0o755); err == nil {
		err = makeDir(dir, 0o700)
	}
	var made unix.Stat_t
	if err != nil || unix.Stat(dir, &made) != nil || made.Mode&0o070 != 0 {
		return dir, nil, err
	}
	// A store that hands its group down is one that the group may read.
	const readAndEnter = 5
	var group uint16
	if made.Mode&unix.S_ISGID != 0 {
		group = readAndEnter
	}
	// This is the kernel's form of a POSIX access list: a version, and entries in the order of their tags.
	type entry struct {
		Tag, Rights uint16
		ID          uint32
	}
	const version, owner, user, ownGroup, mask, others, nobody = 2, 1, 2, 4, 16, 32, math.MaxUint32
	list, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, []entry{
		{owner, 7, nobody}, {user, readAndEnter, uid}, {ownGroup, group, nobody}, {mask, readAndEnter, nobody}, {others, 0, nobody},
	})
	refusal := unix.Setxattr(dir, "system.posix_acl_access", list, 0)
	switch {
	case refusal == nil:
		return dir, nil, nil
	case group != 0:
		_ = unix.Chmod(dir, 0o750|unix.S_ISGID)
	}
	return dir, fmt.Errorf("user %d cannot read %s, whose file system takes no POSIX access list (%w); give them read access there", uid, dir, refusal), nil
}
