package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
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
	for _, t := range tables {
		damaged = append(damaged, p.scanTable(t, visit)...)
	}
	return damaged
}

func (p Part) scanTable(t table.Table[Rows], visit func(Rows)) (damaged []error) {
	var read int64
	for _, path := range p.files[t.Name] {
		err := scanFile(path, t, func(rows Rows) {
			read += int64(t.Count(&rows))
			visit(rows)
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

func scanFile(path string, t table.Table[Rows], visit func(Rows)) (err error) {
	// parquet-go panics on some damaged files.
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("not readable as this table: %v", problem)
		}
	}()
	// A file that may be replaced is read whole, so that a second try can give no row twice.
	data, err := layout.Read(path, maxOpenSegmentMiB)
	source, size := io.ReaderAt(bytes.NewReader(data)), int64(len(data))
	if errors.Is(err, layout.ErrTooLarge) {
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
	return t.Read(file, visit)
}
