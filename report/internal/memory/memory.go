// Package memory summarises what the job's allocators held on its cards, from the steps and peaks tables.
package memory

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxCells = 128

// Summary accumulates them. Its zero value is empty.
type Summary struct {
	// Processes pools those beyond model.MaxProcesses under the zero id.
	Processes map[trace.ProcessID]*process
}

type process struct {
	extremes
	// Latest has the figures of the step that began at LatestAt.
	Latest   struct{ AllocatedBytes, ReservedBytes *int64 }
	LatestAt time.Time
	Cells    stats.Buckets[cell, *cell]
}

type extremes struct {
	Allocated, Reserved, Headroom, Limit, Outside *int64
	// These are where and when Allocated was first reached.
	At   model.PeakAt
	Time time.Time
}

type cell struct {
	First, Last, Count int64
	Allocated          float64
	Reserved           *int64
}

func (c *cell) Merge(other *cell) {
	if c.Count == 0 {
		*c = *other
	} else if other.Count > 0 {
		c.First, c.Last, c.Count = min(c.First, other.First), max(c.Last, other.Last), c.Count+other.Count
		c.Allocated, c.Reserved = c.Allocated+other.Allocated, stats.Larger(c.Reserved, other.Reserved)
	}
}

// Add takes a batch.
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Steps {
		if row := &rows.Steps[i]; row.AllocatedBytes != nil && row.Kind == trace.Train {
			s.processOf(row.ID()).addStep(row)
		}
	}
	for i := range rows.Peaks {
		s.addPeak(&rows.Peaks[i])
	}
}

func (s *Summary) addPeak(row *trace.Peak) {
	s.processOf(row.ID()).merge(&extremes{
		Allocated: &row.AllocatedBytes, Reserved: row.ReservedBytes,
		Headroom: row.HeadroomBytes, Limit: row.LimitBytes, Outside: row.OutsideBytes,
		Time: row.Time,
		At: model.PeakAt{
			Host: row.Host, PID: row.PID, Rank: copyOf(row.Rank),
			StepKind: copyOf(row.StepKind), Step: copyOf(row.Step), Phase: copyOf(row.Phase), ByStep: copyOf(row.ByStep),
		},
	})
}

func copyOf[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

func (s *Summary) processOf(id trace.ProcessID) *process {
	if !stats.HasRoom(s.Processes, id, model.MaxProcesses) {
		id = trace.ProcessID{}
	}
	return stats.Entry(&s.Processes, id)
}

func (p *process) addStep(row *trace.Step) {
	allocated, reserved := copyOf(row.AllocatedBytes), copyOf(row.ReservedBytes)
	p.Cells.At(row.Step, maxCells).Merge(&cell{row.Step, row.Step, 1, float64(*allocated), reserved})
	if !row.Start.Before(p.LatestAt) {
		p.Latest.AllocatedBytes, p.Latest.ReservedBytes, p.LatestAt = allocated, reserved, row.Start
	}
}

func (e *extremes) merge(other *extremes) {
	if other.Allocated == nil {
		return
	}
	// Ranks that do the same work have the same peak, and the lowest stands for them.
	order := cmp.Or(cmp.Compare(*other.Allocated, ptr.Deref(e.Allocated, -1)),
		cmp.Compare(ptr.Deref(e.At.Rank, 0), ptr.Deref(other.At.Rank, 0)), e.Time.Compare(other.Time))
	if order > 0 {
		e.Allocated, e.At, e.Time = copyOf(other.Allocated), other.At, other.Time
	}
	if other.Headroom != nil && (e.Headroom == nil || *other.Headroom < *e.Headroom) {
		e.Headroom, e.Limit = copyOf(other.Headroom), copyOf(other.Limit)
	}
	e.Reserved, e.Outside = stats.Larger(e.Reserved, other.Reserved), stats.Larger(e.Outside, other.Outside)
}

// Merge takes over the processes of another recorder.
func (s *Summary) Merge(other *Summary) {
	for id, from := range other.Processes {
		p := s.processOf(id)
		p.merge(&from.extremes)
		p.Cells.Merge(&from.Cells, maxCells)
		if from.LatestAt.After(p.LatestAt) {
			p.Latest, p.LatestAt = from.Latest, from.LatestAt
		}
	}
}

// Describe fills in the memory of the run, and of the ranks that the report already has.
func (s *Summary) Describe(r *model.Report, _ []trace.Manifest) {
	if len(s.Processes) == 0 {
		return
	}
	var worst process
	r.Memory = &model.Memory{Others: []model.Allocator{}}
	described := map[trace.ProcessID]*model.Allocator{}
	ranks := lo.KeyBy(r.Ranks, model.Rank.ID)
	for _, id := range slices.SortedFunc(slices.Values(lo.Keys(s.Processes)), trace.ProcessID.Compare) {
		p := s.Processes[id]
		worst.merge(&p.extremes)
		worst.Latest.AllocatedBytes = stats.Larger(worst.Latest.AllocatedBytes, p.Latest.AllocatedBytes)
		worst.Latest.ReservedBytes = stats.Larger(worst.Latest.ReservedBytes, p.Latest.ReservedBytes)
		described[id] = new(p.describe())
		if _, hasTrained := ranks[id]; !hasTrained {
			r.Memory.Others = append(r.Memory.Others, *described[id])
		}
	}
	r.Memory.Allocator = worst.describe()
	for i, rank := range r.Ranks {
		r.Ranks[i].Memory = described[rank.ID()]
	}
}

func (p *process) describe() model.Allocator {
	a := model.Allocator{
		AllocatedBytes: p.Latest.AllocatedBytes, ReservedBytes: p.Latest.ReservedBytes,
		PeakAllocatedBytes: p.Allocated, PeakReservedBytes: p.Reserved,
		HeadroomBytes: p.Headroom, LimitBytes: p.Limit, OutsideBytes: p.Outside,
	}
	if p.Allocated != nil {
		a.PeakAt = new(p.At)
	}
	for _, c := range p.Cells.All {
		if c.Count > 0 {
			a.History = append(a.History, model.MemoryCell{
				FirstStep: c.First, LastStep: c.Last, Count: c.Count,
				AllocatedBytes: stats.Round(c.Allocated / float64(c.Count)), ReservedBytes: c.Reserved,
			})
		}
	}
	return a
}
