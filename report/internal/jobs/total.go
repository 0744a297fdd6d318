package jobs

import (
	"cmp"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Total adds up the use of cards, over a job's nodes or over many jobs. Its zero value is empty.
type Total struct {
	// These are the GPU-hours, and the cards' mean use over whole runs.
	GPUHours    *float64 `json:"gpu_hours"`
	BusyPct     *float64 `json:"busy_pct"`
	SMActivePct *float64 `json:"sm_active_pct"`
	// WastedGPUHours had no work. WastedAtLeast says that some work was not measured, so that only idle time counts
	// there.
	WastedGPUHours *float64 `json:"wasted_gpu_hours"`
	WastedAtLeast  bool     `json:"wasted_at_least"`

	busy, work weighted
}

// Add takes a row.
func (t *Total) Add(row *Usage) {
	t.GPUHours, t.WastedGPUHours = plus(t.GPUHours, row.GPUHours), plus(t.WastedGPUHours, row.WastedGPUHours)
	t.BusyPct, t.SMActivePct = t.busy.add(row.BusyPct, row.GPUHours), t.work.add(row.SMActivePct, row.GPUHours)
	t.WastedAtLeast = t.WastedAtLeast || row.WastedAtLeast || row.GPUHours != nil && row.WastedGPUHours == nil
}

// Wasted writes the wasted GPU-hours, after ">" if there may be more.
func (t *Total) Wasted() string {
	return lo.Ternary(t.WastedAtLeast && t.WastedGPUHours != nil, ">", "") + units.Or(t.WastedGPUHours, units.Hours)
}

// TotalNote explains the figures to a reader.
const TotalNote = "Busy and work (SM active) cover whole runs, start-up included. Wasted is GPU-hours with no work; " +
	"with >, work was not measured on every card, and there only idle time counts."

type weighted struct{ sum, hours, mean float64 }

func (w *weighted) add(pct, hours *float64) *float64 {
	if pct != nil && hours != nil {
		w.sum, w.hours = w.sum+*pct**hours, w.hours+*hours
	}
	if w.hours == 0 {
		return nil
	}
	w.mean = w.sum / w.hours
	return &w.mean
}

func plus(sum, x *float64) *float64 {
	if x != nil {
		sum = cmp.Or(sum, new(float64))
		*sum += *x
	}
	return sum
}
