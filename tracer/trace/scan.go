package trace

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/tracer/internal/columns"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/parquet-go/parquet-go"
)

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
func (p Part) Scan(visit func(Rows)) []error {
	return slices.Concat(
		scanTable(p, layout.Steps, func(rows []Step) { visit(Rows{Steps: rows}) }),
		scanTable(p, layout.Spans, func(rows []Span) { visit(Rows{Spans: rows}) }),
		scanTable(p, layout.Calls, func(rows []Call) { visit(Rows{Calls: rows}) }),
		scanTable(p, layout.Windows, func(rows []Window) { visit(Rows{Windows: rows}) }),
		scanTable(p, layout.GPU, func(rows []GPU) { visit(Rows{GPU: rows}) }),
		scanTable(p, layout.Host, func(rows []Host) { visit(Rows{Host: rows}) }),
		scanTable(p, layout.Metrics, func(rows []Metric) { visit(Rows{Metrics: rows}) }),
		scanTable(p, layout.Ports, func(rows []Port) { visit(Rows{Ports: rows}) }))
}

func scanTable[T any](p Part, table string, visit func([]T)) (damaged []error) {
	var read int64
	for _, path := range p.files[table] {
		err := scanFile(path, func(rows []T) {
			read += int64(len(rows))
			visit(rows)
		})
		if err != nil {
			damaged = append(damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		}
	}
	// A copy that was taken while the job ran may have an earlier version of the last file.
	if damaged == nil && read < p.rows[table] {
		files := filepath.Join(p.dir, table, p.Recorder+"-*.parquet")
		return []error{fmt.Errorf("%s: %d of its %d rows are missing; copy the run again, whole", files, p.rows[table]-read, p.rows[table])}
	}
	return damaged
}

func scanFile[T any](path string, visit func([]T)) (err error) {
	// parquet-go panics on some damaged files.
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("not readable as this table: %v", problem)
		}
	}()
	osFile, err := layout.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = osFile.Close() }()
	info, err := osFile.Stat()
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(osFile, info.Size(), parquet.SkipPageIndex(true), parquet.ReadBufferSize(32<<10))
	if err != nil {
		return err
	}
	text, _ := file.Lookup(layout.VersionKey)
	if version, _ := strconv.Atoi(text); version > FormatVersion {
		return fmt.Errorf("it has format version %d and this gpuprof reads up to %d", version, FormatVersion)
	}
	return columns.Read(file, visit)
}
