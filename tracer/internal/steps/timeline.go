package steps

import (
	"sort"

	"github.com/gpuprof/gpuprof/tracer/internal/waits"
)

// Timeline is a step's phases on the events' clock. Unlike its spans, it has them all however many they are.
type Timeline struct {
	PID        int32
	Thread     uint32
	Kind       string
	Step       int64
	Start, End int64
	// NS is its length, on the GPU's clock if it has that.
	NS     int64
	Phases []PhaseEnd
	// Waits, unless it is nil, knows the lines that wait for the GPU. Phases then has no such waits.
	Waits *waits.Model
}

// PhaseEnd ends a stretch in one phase, which began where the one before it ended.
type PhaseEnd struct {
	Name string
	End  int64
}

// PhaseAt takes a time from Start up to End.
func (t *Timeline) PhaseAt(at int64) string {
	return t.Phases[sort.Search(len(t.Phases)-1, func(i int) bool { return at < t.Phases[i].End })].Name
}

func (p *process) tellOf(row *heldRow, t Timeline, phases []segment) {
	if p.out.OnRow == nil || !row.isFollowed || len(phases) == 0 {
		return
	}
	t.PID, t.Thread, t.Kind, t.Step = p.id.PID, row.thread, row.kind, row.number
	t.Start, t.End, t.Phases = row.whole.start, row.whole.end, make([]PhaseEnd, len(phases))
	for i, s := range phases {
		t.Phases[i] = PhaseEnd{phaseNames[s.phase], s.end}
	}
	p.out.OnRow(t)
}
