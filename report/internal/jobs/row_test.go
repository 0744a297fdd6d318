package jobs_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func stepTimes(r jobs.Row) string {
	return fmt.Sprintf("%s, basis %s, on the host %s", units.Or(r.StepP50NS, units.Duration),
		units.Or(r.StepBasis, func(basis string) string { return basis }), units.Or(r.HostStepP50NS, units.Duration))
}

// The file in testdata was written by a release that had no step_basis, and must never be changed.
func TestAnOlderRowIsToldFromOneOnTheGPUsClock(t *testing.T) {
	const released = "testdata/before-step-basis.parquet"
	older, err := jobs.ReadFile(released)
	Must(t, err)
	Want(t, "the older row", stepTimes(older[0]), "2.00 ms, basis -, on the host -")
	Want(t, "its report", *older[0].ReportText, "its report")

	dir := t.TempDir()
	data, err := os.ReadFile(released)
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(dir, "a.parquet"), data, 0o644))
	var newer jobs.Row
	newer.Measure(new(FiguresOf(t, Summarise(CardJob{}.Rows()))))
	Must(t, jobs.Publish(dir, func(w io.Writer) (string, error) { return "b.parquet", jobs.Encode(w, newer) }))
	Must(t, jobs.Merge(dir, 2))

	files, err := jobs.Files(dir)
	Must(t, err)
	Want(t, "files after a merge", len(files), 1)
	merged, err := jobs.ReadFile(files[0])
	Must(t, err)
	// A list is never null in a file, so one that a row lacked comes back empty.
	older[0].Causes, older[0].CausesPct = []string{}, []float64{}
	WantDeep(t, "the older row, merged", merged[0], older[0])
	Want(t, "the newer row", stepTimes(merged[1]), "91.0 ms, basis device, on the host 2.00 ms")
}

func TestAHangHasItsOwnPartOfAJobsTime(t *testing.T) {
	r := &model.Report{
		GPUs: []model.GPU{{}}, Ledger: []model.Entry{{Cause: model.Compute, StepNS: Sec}},
		Time: &model.Time{
			Use:  model.Use{WallNS: 100 * Sec},
			Uses: map[string]model.Use{"startup": {SharePct: 10}, "training": {SharePct: 20}, "other": {SharePct: 70}},
		},
	}
	r.Hang = &trace.Hang{StalledNS: 60 * Sec}
	var row jobs.Row
	row.Judge(r)
	Want(t, "the causes", fmt.Sprint(row.Causes, row.CausesPct), "[compute hang outside_steps startup] [20 60 10 10]")
}
