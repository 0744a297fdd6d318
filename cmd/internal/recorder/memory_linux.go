package recorder

import (
	"fmt"
	"os"

	"github.com/gpuprof/gpuprof/tracer/wire"
)

// Under Yama, as on Ubuntu, only a process's ancestors may open its memory. The recorder is none, and the
// launcher is. So the recorder sends a pid on a socket of their own, and gets back the open file if it could be.

// serveMemory is the launcher's end. It reads nothing of what it opens.
func serveMemory(conn *wire.Conn) {
	defer conn.Close()
	for pid := int32(0); conn.Receive(&pid) == nil; {
		var files []*os.File
		if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid)); err == nil {
			files = append(files, memory)
		}
		_ = conn.Send(nil, files...) // The next Receive tells of a recorder that has gone.
		wire.CloseFiles(files...)
	}
}

// memoryOpener is the recorder's end, for one goroutine. It is nil if there is no such socket.
func memoryOpener(socket *os.File) func(pid int32) (*os.File, error) {
	conn, err := wire.Open(socket)
	if err != nil {
		return nil
	}
	return func(pid int32) (*os.File, error) {
		if err := conn.Send(pid); err != nil {
			return nil, err
		}
		return conn.ReceiveFile()
	}
}
