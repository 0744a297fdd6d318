// Package wire is how gpuprof's own processes talk. It is not meant for users.
//
// A Conn carries messages and open files, a Client keeps a helper process going, and a Task is
// a function that such a helper runs. A message is four bytes of length and then CBOR, since gob
// turns a pointer to zero into nil, and JSON changes a path that is not UTF-8.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"
)

// A process with capabilities reads what others write, so all that it takes is bounded.
const (
	// maxBytes holds the manifests of thousands of recorders.
	maxBytes = 128 << 20
	// maxElements is more words than exec takes.
	maxElements = 1 << 20
	// MaxFiles is what one message may bring. The kernel allows 253.
	MaxFiles = 240
)

const headerBytes = 4

var (
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.UserBufferEncMode()
	decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: maxElements}.DecMode()

	errTooLong = fmt.Errorf("a message is over %d MiB", maxBytes>>20)
)

// Conn is one end of a Unix socket. Any goroutine may send, and one may receive.
type Conn struct {
	socket  *net.UnixConn
	sending sync.Mutex
	// child is the other end's process, if Spawn started it, and exited gets how that ended.
	child  *os.Process
	exited chan error
}

// Pair makes a socket. The other process calls Open on theirs.
func Pair() (ours *Conn, theirs *os.File, _ error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs = os.NewFile(uintptr(ends[1]), "theirs")
	if ours, err = Open(os.NewFile(uintptr(ends[0]), "ours")); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// Open takes over a socket, and closes the file.
func Open(file *os.File) (*Conn, error) {
	defer CloseFiles(file)
	conn, err := net.FileConn(file)
	if socket, isUnix := conn.(*net.UnixConn); isUnix {
		return &Conn{socket: socket}, nil
	}
	return nil, errors.Join(errors.New("it is no Unix socket"), err)
}

// Send gives the other end a message, and copies of the files.
func (c *Conn) Send(message any, files ...*os.File) error {
	frame := bytes.NewBuffer(make([]byte, headerBytes, bytes.MinRead))
	if err := encoding.MarshalToBuffer(message, frame); err != nil {
		return err
	}
	length := frame.Len() - headerBytes
	if length > maxBytes {
		return errTooLong
	}
	binary.BigEndian.PutUint32(frame.Bytes(), uint32(length))

	c.sending.Lock()
	defer c.sending.Unlock()
	sent, _, err := c.socket.WriteMsgUnix(frame.Bytes(), rightsTo(files), nil)
	if err == nil && sent < frame.Len() {
		_, err = c.socket.Write(frame.Bytes()[sent:])
	}
	return err
}

func rightsTo(files []*os.File) []byte {
	if len(files) == 0 {
		return nil
	}
	return unix.UnixRights(lo.Map(files, func(file *os.File, _ int) int { return int(file.Fd()) })...)
}

// Receive gives io.EOF once the other end has gone. The kernel drops any files that came with the message.
func (c *Conn) Receive(message any) error { return decode(c.socket, message) }

// ReceiveFiles is Receive for a message that may bring files. The caller must close them.
func (c *Conn) ReceiveFiles(message any) (files []*os.File, _ error) {
	first, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*MaxFiles))
	_, rightsBytes, _, _, err := c.socket.ReadMsgUnix(first, rights)
	if err != nil {
		return nil, err
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsBytes])
	for _, control := range controls {
		descriptors, _ := unix.ParseUnixRights(&control)
		for _, fd := range descriptors {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	if err := decode(io.MultiReader(bytes.NewReader(first), c.socket), message); err != nil {
		CloseFiles(files...)
		return nil, err
	}
	return files, nil
}

// ReceiveFile takes an empty message that brings one file.
func (c *Conn) ReceiveFile() (*os.File, error) {
	files, err := c.ReceiveFiles(new(struct{}))
	if len(files) != 1 {
		CloseFiles(files...)
		return nil, errors.Join(os.ErrPermission, err)
	}
	return files[0], nil
}

func decode(from io.Reader, message any) error {
	var length uint32
	if err := binary.Read(from, binary.BigEndian, &length); err != nil {
		return err
	}
	if length > maxBytes {
		return errTooLong
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(from, body); err != nil {
		return err
	}
	return decoding.Unmarshal(body, message)
}

// Await reports whether there is something to receive within a timeout, which has no limit if it is nil.
// Unlike Go's timers, it sleeps on the caller's own thread, with that thread's timer slack.
func (c *Conn) Await(timeout *unix.Timespec) bool {
	var ready int
	raw, _ := c.socket.SyscallConn()
	closed := raw.Control(func(fd uintptr) {
		ready, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout, nil)
	})
	return ready > 0 || closed != nil
}

// SetSendDeadline has Send give up at a time.
func (c *Conn) SetSendDeadline(at time.Time) { _ = c.socket.SetWriteDeadline(at) }

// Close also ends a Send or a Receive that is waiting.
func (c *Conn) Close() { _ = c.socket.Close() }

// CloseFiles closes files that were only read or passed on.
func CloseFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
