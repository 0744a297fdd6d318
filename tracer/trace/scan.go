package trace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/table"
)

// maxOpenSegmentMiB is more than a file has before it is sealed.
const maxOpenSegmentMiB = 4

// Scan hands every row to visit, a batch at a time, recorder by recorder and table by table.
// It reads on past damaged files, and returns an error naming each of them.
func (r *Run) Scan(visit func(Rows)) []error {
	parts, damaged := r.Parts()
	for _, part := range parts {
		damaged = append(damaged, part.Scan(visit)...)
	}
	return damaged
}

// Scan is Run.Scan for one recorder.
func (p Part) Scan(visit func(Rows)) (damaged []error) {
	for _, t := range Tables {
		damaged = append(damaged, p.scanTable(t, nil, visit)...)
	}
	return damaged
}

// ScanSteps is Scan for the named tables, but passes over the blocks of rows that have no step from
// first to last. visit still gets rows of other steps. It stops early, with no error, once ctx has ended.
func (p Part) ScanSteps(ctx context.Context, first, last int64, visit func(Rows), names ...string) (damaged []error) {
	mayHaveSteps := func(group parquet.RowGroup) bool {
		least, greatest := bounds(group, "step")
		if _, hasRanges := group.Schema().Lookup("last_step"); hasRanges {
			_, greatest = bounds(group, "last_step")
		}
		return least <= last && greatest >= first && ctx.Err() == nil
	}
	for _, t := range Tables {
		if slices.Contains(names, t.Name) && ctx.Err() == nil {
			damaged = append(damaged, p.scanTable(t, mayHaveSteps, visit)...)
		}
	}
	return damaged
}

// Check names the files that are cut short or are of another kind. It reads only their footers.
func (p Part) Check() (damaged []error) {
	for _, t := range Tables {
		damaged = append(damaged, p.scanTable(t, func(parquet.RowGroup) bool { return false }, nil)...)
	}
	return damaged
}

// ReadColumns lends the run's Parquet reader to the job store. It fills the fields of T that Columns has.
func ReadColumns[Columns, T any](file *parquet.File, groups []parquet.RowGroup, visit func([]T)) error {
	return table.Read[Columns](file, groups, visit)
}

// bounds gives the least and greatest of a column's numbers, or the widest there are if the file does not say.
func bounds(group parquet.RowGroup, column string) (least, greatest int64) {
	if leaf, isThere := group.Schema().Lookup(column); isThere {
		if low, high, areKnown := group.ColumnChunks()[leaf.ColumnIndex].(*parquet.FileColumnChunk).Bounds(); areKnown {
			return low.Int64(), high.Int64()
		}
	}
	return math.MinInt64, math.MaxInt64
}

// scanTable reads the groups of rows that are wanted, or all if that is nil.
func (p Part) scanTable(t table.Table[Rows], wanted func(parquet.RowGroup) bool, visit func(Rows)) (damaged []error) {
	var read int64
	for i, name := range p.files[t.Name] {
		path := filepath.Join(p.dir, t.Name, name)
		// Only the newest file is ever replaced.
		err := withFile(path, wanted == nil || i == len(p.files[t.Name])-1, func(file *parquet.File) error {
			var groups []parquet.RowGroup
			for _, group := range file.RowGroups() {
				read += group.NumRows()
				if wanted == nil || wanted(group) {
					groups = append(groups, group)
				}
			}
			return t.Read(file, groups, visit)
		})
		if err != nil {
			damaged = append(damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		}
	}
	// A copy that was taken while the job ran may have an earlier version of the last file.
	if promised := p.rows[t.Name]; damaged == nil && read < promised {
		files := filepath.Join(p.dir, t.Name, p.Recorder+"-*.parquet")
		return []error{fmt.Errorf("%s: %d of its %d rows are missing; copy the run again, whole", files, promised-read, promised)}
	}
	return damaged
}

// withFile can read a file whole, so that a second try at one that has been replaced gives no row twice.
func withFile(path string, whole bool, use func(*parquet.File) error) (err error) {
	// parquet-go panics on some damaged files.
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("not readable as this table: %v", problem)
		}
	}()
	var data []byte
	if whole {
		data, err = layout.Read(path, maxOpenSegmentMiB)
	}
	source, size := io.ReaderAt(bytes.NewReader(data)), int64(len(data))
	if !whole || errors.Is(err, layout.ErrTooLarge) {
		var large *os.File
		if large, err = layout.Open(path); err == nil {
			defer func() { _ = large.Close() }()
			source = large
			size, err = large.Seek(0, io.SeekEnd)
		}
	}
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(source, size, parquet.SkipPageIndex(true), parquet.ReadBufferSize(32<<10))
	if err != nil {
		return err
	}
	slog.Debug("reading", "path", path, "rows", file.NumRows())
	text, _ := file.Lookup(layout.VersionKey)
	if version, _ := strconv.Atoi(text); version > FormatVersion {
		return fmt.Errorf("it has format version %d and this gpuprof reads up to %d", version, FormatVersion)
	}
	return use(file)
}
