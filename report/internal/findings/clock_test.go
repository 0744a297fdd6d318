package findings_test

import (
	"fmt"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

// onCards gives the report of ranks that differ only by edit.
func onCards(t *testing.T, job CardJob, ranks int32, edit func(rank int32, w *Work)) model.Report {
	summary := Summarise()
	for rank := range ranks {
		job.Rank, job.Edit = rank, func(_ int64, w *Work) { edit(rank, w) }
		rows := job.Rows()
		for i := range rows.Steps {
			rows.Steps[i].WorldSize = &ranks
		}
		summary.Add(rows)
	}
	return FiguresOf(t, summary)
}

func TestFindingsGoByTheGPUsClock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ranks int32
		edit  func(rank int32, w *Work)
		// want has each finding's id, phase and cost in a step.
		want string
	}{
		"healthy":     {1, func(int32, *Work) {}, ""},
		"a fast link": {2, func(_ int32, w *Work) { w.Comm.CardNS = Ms }, ""},
		"a slow link": {2, func(_ int32, w *Work) { w.Comm.CardNS = 90 * Ms }, "exposed_comm comm 90 ms;"},
		"a rank with more work": {2, func(rank int32, w *Work) {
			if w.Comm.CardNS = 61 * Ms; rank == 1 {
				w.Forward.CardNS, w.Backward.CardNS, w.Comm.CardNS = 50*Ms, 100*Ms, Ms
			}
		}, "straggler rank 1 backward 60 ms;"},
	} {
		for _, job := range []CardJob{{WaitsEvery: 1}, {WaitsEvery: 10}, {}, {WaitsEvery: 10, SampledEvery: 7}} {
			t.Run(fmt.Sprintf("%s, waits every %d, sampled every %d", name, job.WaitsEvery, job.SampledEvery), func(t *testing.T) {
				got := ""
				for _, f := range onCards(t, job, c.ranks, c.edit).Findings {
					got += f.ID
					if f.Rank != nil {
						got += fmt.Sprint(" rank ", *f.Rank)
					}
					if f.Phase != nil && f.StepCostNS != nil {
						got += fmt.Sprintf(" %s %.0f ms;", *f.Phase, float64(*f.StepCostNS)/1e6)
					}
				}
				Want(t, "the findings", got, c.want)
			})
		}
	}
}

func TestACardThatWaitsForACollectiveIsNotToldToTakeALargerBatch(t *testing.T) {
	t.Parallel()
	// A quarter of the step is not comm, and in it the card is nearly full, or mostly empty.
	for workPct, want := range map[float64]string{20: "exposed_comm ", 5: "exposed_comm low_work "} {
		rows := CardJob{WaitsEvery: 1, Edit: func(_ int64, w *Work) { w.Comm.CardNS = 273 * Ms }}.Rows()
		for end := Sec; end < 36*Sec; end += Sec {
			sample := HealthySample("GPU-a", end)
			sample.BusyPct, sample.SMActivePct = new(100.0), &workPct
			rows.GPU = append(rows.GPU, sample)
		}
		got := ""
		for _, f := range FiguresOf(t, Summarise(rows)).Findings {
			got += f.ID + " "
		}
		Want(t, "the findings", got, want)
	}
}

func TestLoadingCostsOnlyWhatTheCardDoesNotHide(t *testing.T) {
	t.Parallel()
	loading := func(ns int64) model.Report {
		return onCards(t, CardJob{}, 1, func(_ int32, w *Work) { w.Data.HostNS = ns })
	}
	hidden, exposed := loading(50*Ms), loading(200*Ms)
	Want(t, "findings", len(hidden.Findings), 0)
	Want(t, "the bottleneck", hidden.Bottleneck.ID, model.GPUBound)
	Want(t, "the finding", exposed.Findings[0].ID, "input_bound")
	// The card has 90 ms of work in each step of 201.
	WantNear(t, "its cost", *exposed.Findings[0].StepCostNS, 111*Ms)
}
