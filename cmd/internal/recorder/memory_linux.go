package recorder

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Under Yama, as on Ubuntu, only a process's ancestors may open its memory. The recorder is none, and the
// launcher is. So the recorder sends a pid on a socket of their own, and gets one byte back, with the open file if it could be.

const pidBytes = 4

func unixConn(file *os.File) (*net.UnixConn, error) {
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if socket, isUnix := conn.(*net.UnixConn); isUnix {
		return socket, nil
	}
	return nil, errors.Join(errors.New("it is no Unix socket"), err)
}

// serveMemory is the launcher's end. It reads nothing of what it opens.
func serveMemory(file *os.File) {
	socket, err := unixConn(file)
	if err != nil {
		return
	}
	defer func() { _ = socket.Close() }()
	for pid := make([]byte, pidBytes); ; {
		if n, _ := socket.Read(pid); n != pidBytes {
			return
		}
		var rights []byte
		fd, err := unix.Open(fmt.Sprintf("/proc/%d/mem", binary.NativeEndian.Uint32(pid)), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			rights = unix.UnixRights(fd)
		}
		_, _, _ = socket.WriteMsgUnix([]byte{0}, rights, nil) // The next read tells of a recorder that has gone.
		if err == nil {
			_ = unix.Close(fd)
		}
	}
}

// memoryOpener is the recorder's end, for one goroutine. It is nil if there is no such socket.
func memoryOpener(file *os.File) func(pid int) (*os.File, error) {
	socket, err := unixConn(file)
	if err != nil {
		return nil
	}
	return func(pid int) (*os.File, error) {
		if _, err := socket.Write(binary.NativeEndian.AppendUint32(nil, uint32(pid))); err != nil {
			return nil, err
		}
		rights := make([]byte, unix.CmsgSpace(pidBytes))
		_, n, _, _, err := socket.ReadMsgUnix([]byte{0}, rights)
		if messages, _ := unix.ParseSocketControlMessage(rights[:max(n, 0)]); len(messages) == 1 {
			if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
				return os.NewFile(uintptr(fds[0]), "memory"), nil
			}
		}
		return nil, errors.Join(os.ErrPermission, err)
	}
}
