package layout

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// Open is for a file of a run, which its owner may have swapped for a pipe or a device that would never end.
func Open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, errors.New("not a regular file")
	}
	return file, nil
}

// Read gives all of such a file, unless it is over a size.
func Read(path string, maxMiB int64) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || info.Size() > maxMiB<<20 {
		return nil, fmt.Errorf("it is over %d MiB", maxMiB)
	}
	return io.ReadAll(io.LimitReader(file, maxMiB<<20))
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
