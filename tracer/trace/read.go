package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

const maxManifestMiB, maxSnapshotMiB = 16, 64

// Run is a run directory opened for reading. It may still be being written.
type Run struct {
	// Manifests has one entry for each recorder whose manifest could be read.
	Manifests []Manifest

	dir     string
	damaged []error
	// read has each manifest by its file's name, size and time.
	read map[fileVersion]Manifest
}

type fileVersion struct {
	name             string
	size, modifiedNS int64
}

// IsRun says whether dir has a manifest, readable or not.
func IsRun(dir string) bool { return layout.CountManifests(dir) > 0 }

// Open reads the manifests of the run in dir.
func Open(dir string) (*Run, error) { return (&Run{dir: dir}).Reopen() }

// Reopen gives the run as it is now, reading only the manifests that have changed.
func (r *Run) Reopen() (*Run, error) {
	dir := r.dir
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("%s is not a gpuprof run: %w; name a directory that `gpuprof run` wrote", dir, layout.Cause(err))
	}
	run := &Run{dir: dir, read: map[fileVersion]Manifest{}}
	for _, entry := range entries {
		if !layout.IsManifest(entry.Name()) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		var version fileVersion
		if info, err := entry.Info(); err == nil {
			version = fileVersion{entry.Name(), info.Size(), info.ModTime().UnixNano()}
		}
		manifest, unchanged := r.read[version]
		err = nil
		if !unchanged || version.name == "" {
			manifest, err = readManifest(path)
		}
		switch {
		case manifest.FormatVersion > FormatVersion:
			return nil, fmt.Errorf("%s has format version %d and this gpuprof reads up to %d; use a newer gpuprof",
				dir, manifest.FormatVersion, FormatVersion)
		case err != nil:
			run.damaged = append(run.damaged, fmt.Errorf("%s: %w", path, layout.Cause(err)))
		case isCopy(dir, entry.Name(), manifest.Recorder):
			run.damaged = append(run.damaged, fmt.Errorf("%s: it is a copy of another manifest, so it is left out; remove it", path))
		default:
			run.Manifests, run.read[version] = append(run.Manifests, manifest), manifest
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

func isCopy(dir, name, recorder string) bool {
	if name == layout.Manifest(recorder) {
		return false
	}
	_, err := os.Lstat(filepath.Join(dir, layout.Manifest(filepath.Base(recorder))))
	return err == nil
}

func readManifest(path string) (Manifest, error) {
	var manifest Manifest
	data, err := layout.Read(path, maxManifestMiB)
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
	manifest.FormatVersion = header.FormatVersion
	if manifest.FormatVersion < 1 {
		return manifest, errors.New("no format_version")
	}
	err = json.Unmarshal(data, &manifest)
	// Older releases kept secrets.
	return manifest.Redacted(), err
}

// Snapshot is what a recorder left for report.Gather, or nil. It is no part of the format.
func (r *Run) Snapshot(recorder string) []byte {
	data, _ := layout.Read(filepath.Join(r.dir, layout.Snapshot(filepath.Base(recorder))), maxSnapshotMiB)
	return data
}

// Feed opens what a running recorder keeps for the live views. It is no part of the format either.
func (r *Run) Feed(recorder string) (*os.File, error) {
	return layout.Open(filepath.Join(r.dir, layout.Feed(filepath.Base(recorder))))
}
