package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// This file reads /proc for one process. A function with no error gives zeros for one that has gone.

const maxEnvironBytes, maxCommandBytes = 2 << 20, 64 << 10

// Environ gives the variables that a process started with.
func Environ(pid int32) []string { return wordsOf(pid, "environ", maxEnvironBytes) }

// Command gives a process's command line.
func Command(pid int32) []string { return wordsOf(pid, "cmdline", maxCommandBytes) }

func wordsOf(pid int32, name string, limit int64) []string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/%s", pid, name))
	if err != nil {
		return []string{}
	}
	defer func() { _ = file.Close() }()
	if text, _ := io.ReadAll(io.LimitReader(file, limit)); len(text) > 0 {
		return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	}
	return []string{}
}

func statOf(pid int32) (stat procfs.ProcStat) {
	if process, err := procfs.NewProc(int(pid)); err == nil {
		stat, _ = process.Stat()
	}
	return stat
}

func statusOf(pid int32) (status procfs.ProcStatus) {
	if process, err := procfs.NewProc(int(pid)); err == nil {
		status, _ = process.NewStatus()
	}
	return status
}

// ParentOf also says whether the process itself is still running.
func ParentOf(pid int32) (parent int32, running bool) {
	stat := statOf(pid)
	return int32(stat.PPID), stat.State != "" && (stat.State != "Z" || stat.NumThreads > 1)
}

// Alive is false for a process that has exited, even if nobody has waited for it.
func Alive(pid int32) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return !errors.Is(err, os.ErrNotExist)
}

// OwnID is what a process or a thread is called in its own pid namespace, or else id.
func OwnID(id int32) int32 {
	if ids := statusOf(id).NSpids; len(ids) > 0 {
		return int32(ids[len(ids)-1])
	}
	return id
}

// HasOwnNamespace reports whether a process's of a kind, such as "mnt", differs from this one's.
func HasOwnNamespace(pid int32, kind string) bool {
	ours, _ := os.Readlink("/proc/self/ns/" + kind)
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
	return err == nil && ours != theirs
}

// Open opens the file that a process has mapped, even in a container.
func (m Mapping) Open(pid int32) (*os.File, error) {
	// The first way survives a deleted file, and needs CAP_SYS_ADMIN.
	file, err := os.Open(fmt.Sprintf("/proc/%d/map_files/%x-%x", pid, m.Start, m.End))
	path := fmt.Sprintf("/proc/%d/root%s", pid, m.Path)
	if err != nil {
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if errors.Is(err, fs.ErrPermission) && HasOwnNamespace(pid, "user") {
		if inside, refusal := openInside(pid, path); refusal == nil {
			return inside, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(errors.New("it is not a regular file"), file.Close())
	}
	return file, nil
}

// FileID tells a file from another, and from itself rewritten.
type FileID struct {
	device, inode uint64
	modified      syscall.Timespec
}

// IDOf takes what Open gave.
func IDOf(file *os.File) (FileID, error) {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &stat)
	if !errors.Is(err, fs.ErrPermission) {
		return FileID{stat.Dev, stat.Ino, stat.Mtim}, err
	}
	// FUSE tells those outside its user namespace only of the device.
	// An image does not change, so its files' sizes will do.
	var device unix.Statx_t
	err = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, 0, &device)
	size, badSize := file.Seek(0, io.SeekEnd)
	return FileID{device: unix.Mkdev(device.Dev_major, device.Dev_minor), inode: uint64(size)}, errors.Join(err, badSize)
}
