package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/parquet-go/parquet-go"
)

const readBatchRows = 1024

// Run is a run directory opened for reading. It may still be being written.
type Run struct {
	// Manifests has one entry for each recorder whose manifest could be read.
	Manifests []Manifest

	dir     string
	damaged []error
}

// Open reads the manifests of the run in dir.
func Open(dir string) (*Run, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%s is not a gpuprof run: %w; name a directory that `gpuprof run` wrote", dir, layout.Cause(err))
	}
	run := &Run{dir: dir}
	for _, entry := range entries {
		if !layout.IsManifest(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		manifest, err := readManifest(path)
		switch {
		case manifest.FormatVersion > FormatVersion:
			return nil, fmt.Errorf("%s has format version %d and this gpuprof reads up to %d; use a newer gpuprof", dir, manifest.FormatVersion, FormatVersion)
		case err != nil:
			run.damaged = append(run.damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		default:
			run.Manifests = append(run.Manifests, manifest)
		}
	}
	if len(run.Manifests) > 0 {
		return run, nil
	}
	if len(run.damaged) > 0 {
		return nil, fmt.Errorf("%w; the run has no other manifest, so query its Parquet files directly", run.damaged[0])
	}
	return nil, fmt.Errorf("%s is not a gpuprof run: it has no %s; name a directory that `gpuprof run` wrote", dir, layout.Manifest("*"))
}

func readManifest(path string) (Manifest, error) {
	var manifest Manifest
	data, err := os.ReadFile(path)
	if err != nil {
		return manifest, err
	}
	// The version comes first, since the rest of a newer manifest may not decode.
	var header struct {
		FormatVersion int `json:"format_version"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return manifest, err
	}
	if manifest.FormatVersion = header.FormatVersion; manifest.FormatVersion < 1 {
		return manifest, errors.New("no format_version")
	}
	err = json.Unmarshal(data, &manifest)
	return manifest, err
}

// Scan hands every row to visit, a batch at a time and table by table. It
// reads on past damaged files, and returns an error naming each of them.
func (r *Run) Scan(visit func(Rows)) []error {
	return append(r.Damaged(), r.scan(layout.IsSegment, visit)...)
}

// Damaged names the manifests that could not be read.
func (r *Run) Damaged() []error { return slices.Clone(r.damaged) }

// ScanRecorder is Scan for the tables of one recorder.
func (r *Run) ScanRecorder(name string, visit func(Rows)) []error {
	return r.scan(func(file string) bool { return layout.IsSegmentOf(name, file) }, visit)
}

// Snapshot is what a recorder left for report.Gather, or nil. It is no part of the format.
func (r *Run) Snapshot(recorder string) []byte {
	data, _ := os.ReadFile(filepath.Join(r.dir, layout.Snapshot(filepath.Base(recorder))))
	return data
}

func (r *Run) scan(wanted func(file string) bool, visit func(Rows)) []error {
	return slices.Concat(
		scanTable(r.dir, layout.Steps, wanted, func(rows []Step) { visit(Rows{Steps: rows}) }),
		scanTable(r.dir, layout.Spans, wanted, func(rows []Span) { visit(Rows{Spans: rows}) }),
		scanTable(r.dir, layout.Calls, wanted, func(rows []Call) { visit(Rows{Calls: rows}) }),
		scanTable(r.dir, layout.Windows, wanted, func(rows []Window) { visit(Rows{Windows: rows}) }),
		scanTable(r.dir, layout.GPU, wanted, func(rows []GPU) { visit(Rows{GPU: rows}) }),
		scanTable(r.dir, layout.Host, wanted, func(rows []Host) { visit(Rows{Host: rows}) }),
		scanTable(r.dir, layout.Metrics, wanted, func(rows []Metric) { visit(Rows{Metrics: rows}) }),
		scanTable(r.dir, layout.Ports, wanted, func(rows []Port) { visit(Rows{Ports: rows}) }))
}

func scanTable[T any](dir, table string, wanted func(file string) bool, visit func([]T)) (damaged []error) {
	dir = filepath.Join(dir, table)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return []error{fmt.Errorf("%s: %w", dir, layout.Cause(err))}
	}
	for _, entry := range entries {
		if !wanted(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if err := scanFile(path, visit); err != nil {
			damaged = append(damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		}
	}
	return damaged
}

func scanFile[T any](path string, visit func([]T)) (err error) {
	// parquet-go panics on some damaged files and on schemas it cannot convert.
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("not readable as this table: %v", problem)
		}
	}()
	osFile, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = osFile.Close() }()
	info, err := osFile.Stat()
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(osFile, info.Size(), parquet.SkipPageIndex(true))
	if err != nil {
		return err
	}
	if err := checkTable[T](file); err != nil {
		return err
	}
	reader := parquet.NewGenericReader[T](file)
	defer func() { _ = reader.Close() }()
	for {
		batch := make([]T, min(readBatchRows, file.NumRows()+1))
		n, err := reader.Read(batch)
		if n > 0 {
			visit(batch[:n])
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// checkTable refuses a file that would be misread: parquet-go fills a missing
// column with zeros, unless it can be null.
func checkTable[T any](file *parquet.File) error {
	text, _ := file.Lookup(layout.VersionKey)
	if version, _ := strconv.Atoi(text); version > FormatVersion {
		return fmt.Errorf("it has format version %d and this gpuprof reads up to %d", version, FormatVersion)
	}
	for _, column := range parquet.SchemaOf(new(T)).Fields() {
		if !column.Optional() && file.Root().Column(column.Name()) == nil {
			return fmt.Errorf("not a file of this table: it has no %s column", column.Name())
		}
	}
	return nil
}
