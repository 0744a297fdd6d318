package host

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file reads the small files of /proc and /sys cheaply. A nil result
// is a figure that the kernel did not give.

// kernelFile is a file that is read again and again. It does without os.File, which
// would spend system calls on registering it with the poller.
type kernelFile struct {
	Path string
	fd   int
	open bool
}

// Keep holds the file open, which saves most of the cost of each Read.
func (f *kernelFile) Keep() error {
	if f.open {
		return nil
	}
	fd, err := unix.Open(f.Path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: f.Path, Err: err}
	}
	f.fd, f.open = fd, true
	return nil
}

// Close undoes Keep.
func (f *kernelFile) Close() {
	if f.open {
		_ = unix.Close(f.fd)
		f.open = false
	}
}

// Read gives what one read returns, less the white space at its end. That is
// the whole file, unless it is a table of more than a page.
func (f *kernelFile) Read() (string, error) {
	if !f.open {
		if err := f.Keep(); err != nil {
			return "", err
		}
		defer f.Close()
	}
	var buffer [8 << 10]byte
	n, err := unix.Pread(f.fd, buffer[:], 0)
	if errors.Is(err, unix.EINTR) {
		return f.Read()
	} else if err != nil {
		return "", &fs.PathError{Op: "read", Path: f.Path, Err: err}
	}
	return string(bytes.TrimRight(buffer[:n], " \n")), nil
}

const maxTableBytes = 1 << 20

// readTable gives the whole of a file that may take many reads.
func readTable(file *os.File) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(file, 0, maxTableBytes))
}

// Text is the file's text, or empty if it cannot be read.
func (f *kernelFile) Text() string {
	text, _ := f.Read()
	return text
}

// readFile reads a file once.
func readFile(path string) (string, error) { return (&kernelFile{Path: path}).Read() }

// readText is readFile for a file that may be missing.
func readText(path string) string { return (&kernelFile{Path: path}).Text() }

// keptFile returns a file that is held open, if it can be.
func keptFile(path string) *kernelFile {
	f := &kernelFile{Path: path}
	_ = f.Keep() // Each read will try again.
	return f
}

// parseInt parses a decimal number.
func parseInt(word string) *int64 {
	n, err := strconv.ParseInt(word, 10, 64)
	if err != nil {
		return nil
	}
	return &n
}

// splitWords fills words with the first words of text, and says whether there were enough.
func splitWords(text string, words []string) bool {
	n := 0
	for word := range strings.FieldsSeq(text) {
		words[n] = word
		n++
		if n == len(words) {
			return true
		}
	}
	return false
}

// numberAfter is the number on the line whose first word is key.
func numberAfter(text, key string) *int64 {
	for line := range strings.Lines(text) {
		var words [2]string
		if strings.HasPrefix(line, key) && splitWords(line, words[:]) && words[0] == key {
			return parseInt(words[1])
		}
	}
	return nil
}

// times scales a figure.
func times(n *int64, factor int64) *int64 {
	if n == nil {
		return nil
	}
	return new(*n * factor)
}

// runningTotal turns readings of a running total into increases.
type runningTotal struct{ last *int64 }

// Advance gives the increase since the last reading. It is nil if either is
// missing, or if the total fell: nothing says how far it had got before a reset.
func (c *runningTotal) Advance(total *int64) *int64 {
	last := c.last
	c.last = total
	if last == nil || total == nil || *total < *last {
		return nil
	}
	return new(*total - *last)
}

// plus adds two figures, of which either may be missing.
func plus(a, b *int64) *int64 {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return new(*a + *b)
}
