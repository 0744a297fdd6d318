package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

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
	// FUSE tells those outside its user namespace only of the device. An image does not change, so its files' sizes will do.
	var device unix.Statx_t
	err = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, 0, &device)
	size, badSize := file.Seek(0, io.SeekEnd)
	return FileID{device: unix.Mkdev(device.Dev_major, device.Dev_minor), inode: uint64(size)}, errors.Join(err, badSize)
}
