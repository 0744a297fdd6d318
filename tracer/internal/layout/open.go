package layout

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

// Open is for a file of a run, which its owner may have swapped for a pipe or a device that would never end.
func Open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, cmp.Or(err, errors.New("not a regular file"))
	}
	return file, nil
}

// ErrTooLarge is wrapped by Read's error for a file that is over its limit.
var ErrTooLarge = errors.New("it is over")

// Read gives all of such a file, unless it is over a size.
func Read(path string, maxMiB int64) ([]byte, error) {
	return readAgainIfReplaced(func() ([]byte, error) {
		file, err := Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		info, err := file.Stat()
		if err != nil {
			return nil, err
		}
		if info.Size() > maxMiB<<20 {
			return nil, fmt.Errorf("%w %d MiB", ErrTooLarge, maxMiB)
		}
		data := make([]byte, info.Size())
		_, err = io.ReadFull(file, data)
		return data, err
	})
}

// readAgainIfReplaced is for a network file system. When a recorder on another node
// renames a new version into place, the old one is taken from under its readers.
func readAgainIfReplaced(read func() ([]byte, error)) (data []byte, err error) {
	for tries := range 5 {
		time.Sleep(time.Duration(tries) * 20 * time.Millisecond)
		if data, err = read(); !errors.Is(err, syscall.ESTALE) && !errors.Is(err, io.ErrUnexpectedEOF) {
			break
		}
	}
	return data, err
}

// CountManifests goes by names alone, and opens none.
func CountManifests(dir string) (n int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if IsManifest(entry.Name()) {
			n++
		}
	}
	return n
}
