package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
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

// Part is the files of one recorder. Parts may be scanned at the same time.
type Part struct {
	// Recorder is empty for files that are not named as a recorder names them.
	Recorder string
	// files are by table.
	files map[string][]string
}

// Parts lists the run's files as of now, and names the manifests and folders that could not be read.
func (r *Run) Parts() (parts []Part, damaged []error) {
	byRecorder, damaged := map[string]map[string][]string{}, slices.Clone(r.damaged)
	for _, table := range layout.Tables {
		dir := filepath.Join(r.dir, table)
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			damaged = append(damaged, fmt.Errorf("%s: %w", dir, layout.Cause(err)))
		}
		for _, entry := range entries {
			if recorder := layout.RecorderOf(entry.Name()); layout.IsSegment(entry.Name()) {
				if byRecorder[recorder] == nil {
					byRecorder[recorder] = map[string][]string{}
				}
				byRecorder[recorder][table] = append(byRecorder[recorder][table], filepath.Join(dir, entry.Name()))
			}
		}
	}
	for _, recorder := range slices.Sorted(maps.Keys(byRecorder)) {
		parts = append(parts, Part{recorder, byRecorder[recorder]})
	}
	return parts, damaged
}

// Scan is Run.Scan for one recorder.
func (p Part) Scan(visit func(Rows)) []error {
	return slices.Concat(
		scanFiles(p.files[layout.Steps], func(rows []Step) { visit(Rows{Steps: rows}) }),
		scanFiles(p.files[layout.Spans], func(rows []Span) { visit(Rows{Spans: rows}) }),
		scanFiles(p.files[layout.Calls], func(rows []Call) { visit(Rows{Calls: rows}) }),
		scanFiles(p.files[layout.Windows], func(rows []Window) { visit(Rows{Windows: rows}) }),
		scanFiles(p.files[layout.GPU], func(rows []GPU) { visit(Rows{GPU: rows}) }),
		scanFiles(p.files[layout.Host], func(rows []Host) { visit(Rows{Host: rows}) }),
		scanFiles(p.files[layout.Metrics], func(rows []Metric) { visit(Rows{Metrics: rows}) }),
		scanFiles(p.files[layout.Ports], func(rows []Port) { visit(Rows{Ports: rows}) }))
}

func scanFiles[T any](paths []string, visit func([]T)) (damaged []error) {
	for _, path := range paths {
		if err := scanFile(path, visit); err != nil {
			damaged = append(damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		}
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
