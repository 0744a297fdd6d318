package steps

import "sort"

// Timeline is a step's phases on the events' clock. Unlike its spans, it has them all however many they are.
type Timeline struct {
	PID        int32
	Thread     uint32
	Kind       string
	Step       int64
	Start, End int64
	Phases     []PhaseEnd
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

func (p *process) tellOf(row *stepRow, whole segment, phases []segment) {
	if p.out.OnRow == nil || p.isLane || len(phases) == 0 {
		return
	}
	ends := make([]PhaseEnd, len(phases))
	for i, s := range phases {
		ends[i] = PhaseEnd{phaseNames[s.phase], s.end}
	}
	p.out.OnRow(Timeline{p.id.PID, p.thread, row.kind, row.number, whole.start, whole.end, ends})
}
