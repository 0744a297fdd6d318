package jobs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A store has these two trees. Below each is a directory for every user, which is closed to the others.
	Ended, Live = "jobs", "running"

	suffix = ".parquet"
	// A merged file has replacesKey in its footer, with the names of those that it stands for. They may not be gone yet.
	replacesKey = "gpuprof.replaces"
	// Finding a job's report unpacks no more rows than this.
	groupRows = 1024
	// On NFS, what another client has replaced gives ESTALE, and can be opened afresh.
	tries = 5
)

// storeFile is an open file or directory.
type storeFile interface {
	fs.ReadDirFile
	io.ReaderAt
}

// open is a variable so that tests can fail as a file server does.
var open = func(path string) (storeFile, error) { return os.Open(path) }

// list gives the paths in a directory that are wanted, in order. It tries again unless the directory is missing or
// closed to this user.
func list(dir string, isWanted func(fs.DirEntry) bool) (paths []string, err error) {
	var entries []fs.DirEntry
	for range tries {
		var opened storeFile
		if opened, err = open(dir); err == nil {
			entries, err = opened.ReadDir(0)
			_ = opened.Close()
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	for _, entry := range entries {
		if isWanted(entry) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	slices.Sort(paths)
	return paths, err
}

func subdirs(dir, prefix string) ([]string, error) {
	return list(dir, func(e fs.DirEntry) bool { return e.IsDir() && strings.HasPrefix(e.Name(), prefix) })
}

// Files lists a directory's tables.
func Files(dir string) ([]string, error) {
	return list(dir, func(e fs.DirEntry) bool { return e.Type().IsRegular() && strings.HasSuffix(e.Name(), suffix) })
}

// UserDir is a user's in one of the trees.
func UserDir(store, tree string, uid uint32) string {
	return filepath.Join(store, tree, fmt.Sprint("uid=", uid))
}

// MonthOf names the directory, in a user's, of the jobs that ended at a time.
func MonthOf(end time.Time) string { return "month=" + end.UTC().Format("2006-01") }

// span is the least and the greatest of some jobs' numbers. A file's name has it, so that a search can pass the file by.
type span struct{ low, high uint64 }

var noSpan = span{math.MaxUint64, 0}

func (s span) with(id Identity) span {
	for _, text := range []string{id.JobID, ptr.Deref(id.ArrayID, "")} {
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			s = span{min(s.low, n), max(s.high, n)}
		}
	}
	return s
}

func (s span) newName() string {
	random := strings.ToLower(rand.Text()[:10]) + suffix
	return lo.Ternary(s == noSpan, random, fmt.Sprintf("%d-%d-%s", s.low, s.high, random))
}

// NewName is for a file with one job in it.
func NewName(id Identity) string { return noSpan.with(id).newName() }

// mayHold goes by a file's name.
func mayHold(path, id string) bool {
	number, _, _ := strings.Cut(id, "_")
	n, err := strconv.ParseUint(number, 10, 64)
	parts := strings.Split(filepath.Base(path), "-")
	if err != nil || len(parts) != 3 {
		return true
	}
	low, badLow := strconv.ParseUint(parts[0], 10, 64)
	high, badHigh := strconv.ParseUint(parts[1], 10, 64)
	return badLow != nil || badHigh != nil || low <= n && n <= high
}

func newWriter(w io.Writer) *parquet.GenericWriter[Row] {
	return parquet.NewGenericWriter[Row](w, parquet.Compression(&parquet.Zstd), parquet.MaxRowsPerRowGroup(groupRows),
		parquet.SkipPageBounds("report_text"), parquet.SkipPageBounds("report_json"))
}

// Encode writes a file of one row.
func Encode(w io.Writer, row Row) error {
	writer := newWriter(w)
	_, err := writer.Write([]Row{row})
	return errors.Join(err, writer.Close())
}

// Publish makes a file whole or not at all. write gives its name.
func Publish(dir string, write func(io.Writer) (name string, err error)) error {
	file, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	name, err := write(file)
	// The user's directory keeps others out.
	if err = errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(dir, name)); err != nil {
		return err
	}
	// The caller goes on to remove the only other copy. Not every file system can sync a directory.
	if opened, err := os.Open(dir); err == nil {
		_, _ = opened.Sync(), opened.Close()
	}
	return nil
}

// table is an open file.
type table struct {
	*parquet.File
	path string
}

// withTable turns the library's panic at a damaged file into an error.
func withTable(path string, use func(table) error) (err error) {
	file, err := open(path)
	if err != nil {
		return err
	}
	defer func() {
		_ = file.Close()
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%v", problem)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	opened, err := parquet.OpenFile(file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	return use(table{opened, path})
}

func (t table) replaced() (paths []string) {
	names, _ := t.Lookup(replacesKey)
	for name := range strings.SplitSeq(names, "/") {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, filepath.Join(filepath.Dir(t.path), name))
		}
	}
	return paths
}

// read unpacks the fields of T that Columns has, in some of a file's groups of rows.
func read[Columns, T any](t table, groups ...parquet.RowGroup) (rows []T, _ error) {
	const mostRows = 1 << 20
	for _, group := range groups {
		if n := group.NumRows(); n < 0 || n > mostRows {
			return nil, fmt.Errorf("it has a group of %d rows", n)
		}
	}
	err := trace.ReadColumns[Columns](t.File, groups, func(batch []T) { rows = joined(rows, batch) })
	return rows, err
}

func readAll[Columns, T any](t table) ([]T, error) { return read[Columns, T](t, t.RowGroups()...) }

// readDir gives what take makes of each wanted file, but for those that a merged one stands for.
// A file may be merged or replaced at any time, so it lists them again until it has read all that are listed.
func readDir[T any](dir string, wanted func(path string) bool, take func(table) ([]T, error)) (rows []T, problems []error) {
	var paths, replaced []string
	byFile := map[string][]T{}
	for try := range tries {
		listed, err := Files(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, []error{err}
		}
		listed = slices.DeleteFunc(listed, func(path string) bool { return !wanted(path) })
		if try > 0 && len(problems) == 0 && slices.Equal(listed, paths) {
			break
		}
		paths, problems = listed, nil
		for _, path := range paths {
			if _, isRead := byFile[path]; isRead {
				continue
			}
			if err := withTable(path, func(t table) error {
				taken, err := take(t)
				if err == nil {
					byFile[path], replaced = taken, append(replaced, t.replaced()...)
				}
				return err
			}); err != nil {
				problems = append(problems, err)
			}
		}
	}
	for _, path := range paths {
		if !slices.Contains(replaced, path) {
			rows = joined(rows, byFile[path])
		}
	}
	return rows, problems
}

// joined avoids a copy where there is only one part, as there mostly is.
func joined[T any](all, more []T) []T {
	if all == nil {
		return more
	}
	return append(all, more...)
}

// ReadFile gives one file's rows.
func ReadFile(path string) (rows []Row, err error) {
	err = withTable(path, func(t table) (err error) {
		rows, err = readAll[Row, Row](t)
		return err
	})
	return rows, err
}
