package jobs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

const (
	// A file is merged with others until it is this large, so that no job's end rewrites much.
	largeBytes = 8 << 20
	maxMerged  = 4096
	// Whoever merges has lockName, which is a directory since making one is atomic on any file system.
	lockName = ".merging"
	// What is older than abandonedAfter was left by a process that died.
	abandonedAfter = time.Hour
)

func isAbandoned(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > abandonedAfter
}

// Merge makes one file of a directory's small ones, if there are at least so many. A damaged file is left as it is,
// as is a directory that another process is merging.
func Merge(dir string, leastFiles int) (err error) {
	if paths, err := Files(dir); len(paths) < leastFiles {
		return err
	}
	lock := filepath.Join(dir, lockName)
	if isAbandoned(lock) {
		_ = os.Remove(lock)
	}
	if err := os.Mkdir(lock, 0o700); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = os.Remove(lock) }()
	small, damage := tidy(dir)
	for batch := range slices.Chunk(small, maxMerged) {
		if len(batch) >= max(leastFiles, 2) {
			err = errors.Join(err, merge(dir, batch))
		}
	}
	return errors.Join(err, damage)
}

// tidy finishes what an earlier merge left undone, and lists the small files that can be read.
func tidy(dir string) (small []string, damage error) {
	halfWritten, _ := fs.Glob(os.DirFS(dir), ".new-*")
	for _, name := range halfWritten {
		if path := filepath.Join(dir, name); isAbandoned(path) {
			_ = os.Remove(path)
		}
	}
	paths, damage := Files(dir)
	var replaced []string
	for _, path := range paths {
		damage = errors.Join(damage, withTable(path, func(t table) (err error) {
			if t.Size() < largeBytes {
				if _, err = readAll[Row, Row](t); err != nil {
					return err
				}
				small = append(small, path)
			}
			replaced = append(replaced, t.replaced()...)
			return nil
		}))
	}
	for _, path := range replaced {
		// Merging its replacement again would drop the note that tells readers to ignore it.
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return lo.Without(small, replaced...), damage
}

func merge(dir string, paths []string) error {
	err := Publish(dir, func(w io.Writer) (string, error) {
		writer, ids := newWriter(w), noSpan
		var names []string
		for _, path := range paths {
			names = append(names, filepath.Base(path))
			if err := withTable(path, func(t table) error {
				// A later release may have added columns, which this one would drop.
				if len(t.Schema().Columns()) > len(writer.Schema().Columns()) {
					return errors.New("it is from a later release; upgrade gpuprof here")
				}
				rows, err := readAll[Row, Row](t)
				for i := range rows {
					ids = ids.with(rows[i].Identity)
				}
				if err == nil {
					_, err = writer.Write(rows)
				}
				return err
			}); err != nil {
				return "", err
			}
		}
		writer.SetKeyValueMetadata(replacesKey, strings.Join(names, "/"))
		return ids.newName(), writer.Close()
	})
	if err != nil {
		return err
	}
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
