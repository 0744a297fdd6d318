package compare

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxReportBytes = 1 << 28

// Run is a run's figures, and what the user called it.
type Run struct {
	Path string
	*model.Report
}

// Read gives one run for each report, and one for the directories that are parts of one.
func Read(paths []string, workload trace.Workload) (runs []Run, _ error) {
	var firsts []trace.Manifest
	var parts [][]string
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			r, err := readReport(path, info.Size())
			if err != nil {
				return nil, fmt.Errorf("cannot use %s: %w; name a run directory, or a file from `gpuprof report --format json`", path, err)
			}
			summary.AddThroughput(r, workload)
			runs = append(runs, Run{path, r})
			continue
		}
		part, err := trace.Open(path)
		if err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(firsts, func(m trace.Manifest) bool { return summary.AreOneRun(m, part.Manifests[0]) }); at >= 0 {
			parts[at] = append(parts[at], path)
		} else {
			firsts, parts = append(firsts, part.Manifests[0]), append(parts, []string{path})
		}
	}
	for _, dirs := range parts {
		s, err := summary.Load(dirs...)
		if err != nil {
			return nil, err
		}
		s.Workload = workload
		runs = append(runs, Run{dirs[0], s.Figures()})
	}
	return runs, nil
}

// readReport takes a pipe too, whose size is not known beforehand.
func readReport(path string, size int64) (*model.Report, error) {
	tooLarge := fmt.Errorf("it is over %d MiB", maxReportBytes>>20)
	if size > maxReportBytes {
		return nil, tooLarge
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	bounded := &io.LimitedReader{R: file, N: maxReportBytes + 1}
	r, err := Decode(bounded)
	if bounded.N == 0 {
		return nil, tooLarge
	}
	return r, err
}

// Decode refuses what would make a comparison misread it. It stops at the first byte that is no JSON.
func Decode(text io.Reader) (*model.Report, error) {
	var r model.Report
	decoder := json.NewDecoder(transform.NewReader(text, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	err := decoder.Decode(&r)
	if err == nil && decoder.More() {
		err = errors.New("more follows its end")
	}
	switch s := &r.Steps; {
	case r.FormatVersion > model.FormatVersion:
		return nil, fmt.Errorf("it has format version %d and this gpuprof reads up to %d", r.FormatVersion, model.FormatVersion)
	case err != nil:
		return nil, fmt.Errorf("it is not a JSON report (%w)", err)
	case r.FormatVersion < 1 || s.Phases == nil:
		return nil, fmt.Errorf("it is JSON, but no report")
	case s.Duration != nil && (s.Basis == nil || s.HostDuration == nil || !isWhole(s.Histogram)),
		s.IsOnDevice() && (s.HostTiming == nil || !isWhole(s.HostTiming.Histogram)),
		s.DevicePhases != nil && s.Duration == nil:
		return nil, fmt.Errorf("its steps lack keys that a report has")
	}
	redactReport(&r)
	// The first release gave no ids, and this is the one that a comparison works out anew.
	for i, u := range r.Unmeasured {
		if u.ID == "" && u.What == "MFU" {
			r.Unmeasured[i].ID = summary.MFU
		}
	}
	return &r, nil
}

func isWhole(h *model.Histogram) bool { return h != nil && len(h.NS) == len(h.Count) }

// redactReport is for those of older releases, which kept secrets.
func redactReport(r *model.Report) {
	r.Job.Command, r.Job.Scheduled = redact.Command(r.Job.Command), r.Job.Scheduled.Redacted()
	r.Context = redact.Settings(r.Context)
	for i, a := range r.Attempts {
		r.Attempts[i].Command, r.Attempts[i].Scheduled = redact.Command(a.Command), a.Scheduled.Redacted()
	}
}
