package jobs

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// staleFile was replaced by another client after it was opened.
type staleFile struct{ storeFile }

func (staleFile) ReadAt([]byte, int64) (int, error) { return 0, syscall.ESTALE }

// failOn makes the first so many uses of each path that ends in a suffix fail, as NFS does.
func failOn(t *testing.T, suffix string, times int) {
	usual, uses := open, map[string]int{}
	var counting sync.Mutex
	t.Cleanup(func() { open = usual })
	open = func(path string) (storeFile, error) {
		counting.Lock()
		defer counting.Unlock()
		if uses[path]++; !strings.HasSuffix(path, suffix) || uses[path] > times {
			return usual(path)
		}
		if file, err := usual(path); err == nil && strings.HasSuffix(path, ".parquet") {
			return staleFile{file}, nil
		}
		return nil, &fs.PathError{Op: "open", Path: path, Err: syscall.ESTALE}
	}
}

func storeOfTwoNodes(t *testing.T) (store, month string) {
	store = t.TempDir()
	month = filepath.Join(UserDir(store, Ended, 7), MonthOf(time.Now()))
	if err := os.MkdirAll(month, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, node := range []string{"n1", "n2"} {
		var row Row
		row.JobID, row.Node, row.Start, row.End = "1", node, time.Now(), time.Now()
		err := Publish(month, func(w io.Writer) (string, error) { return node + suffix, Encode(w, row) })
		if err != nil {
			t.Fatal(err)
		}
	}
	return store, month
}

func TestAStaleHandleLosesNoRowUnlessItIsTold(t *testing.T) {
	store, month := storeOfTwoNodes(t)
	for _, stale := range []string{"n2.parquet", filepath.Base(month), "uid=7", Ended} {
		t.Run(stale+" for a moment", func(t *testing.T) {
			failOn(t, stale, 2)
			if rows, problems, err := Find(store, "1", "", ""); len(rows) != 2 || len(problems) > 0 || err != nil {
				t.Errorf("found %d rows, %v and %v", len(rows), problems, err)
			}
		})
		t.Run(stale+" for good", func(t *testing.T) {
			failOn(t, stale, 1000)
			if rows, problems, err := Find(store, "1", "", ""); len(problems) == 0 && err == nil {
				t.Errorf("found %d rows, and nothing wrong", len(rows))
			}
		})
	}
}

func TestAMergeDuringAReadLosesNoRow(t *testing.T) {
	store, month := storeOfTwoNodes(t)
	usual := open
	defer func() { open = usual }()
	open = func(path string) (storeFile, error) {
		file, err := usual(path)
		if !strings.HasSuffix(path, "n2.parquet") {
			return file, err
		}
		open = usual
		return staleFile{file}, Merge(month, 2)
	}
	var rows []Health
	problems, err := List(store, Query{}, func(_ string, all []Job) {
		for _, j := range all {
			rows = append(rows, j.Rows...)
		}
	})
	if len(rows) != 2 || len(problems) > 0 || err != nil {
		t.Errorf("got %d rows, %v and %v", len(rows), problems, err)
	}
}
