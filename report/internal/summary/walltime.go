package summary

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// These follow model.Uses.
const (
	startup = iota
	warmup
	training
	evaluation
	checkpoint
	outside
	useCount
)

type uses [useCount]float64

// wallTime accumulates what each process spent its time on. Its zero value is empty.
type wallTime struct {
	Processes map[trace.ProcessID]*timedProcess
}

type timedProcess struct {
	Life model.Interval
	NS   uses
	// FinalNS is the evaluation since its last training step.
	FinalNS float64
	// Saves has those that training followed, by the step that did, up to model.OpeningSteps.
	// PendingSaves came in evaluation since.
	Saves        map[int64]*saves
	PendingSaves saves
}

func (s *wallTime) add(who *trace.Process, start time.Time, ns int64, use int, savingNS int64) *timedProcess {
	id := who.ID()
	at := model.Interval{FromUS: start.UnixMicro(), ToUS: start.UnixMicro() + max(ns, 0)/1000}
	p := s.Processes[id]
	if p == nil {
		p = &timedProcess{Life: at}
		if s.Processes == nil {
			s.Processes = map[trace.ProcessID]*timedProcess{}
		}
		if len(s.Processes) < model.MaxProcesses {
			s.Processes[id] = p
		}
	}
	p.Life = p.Life.Union(at)
	p.NS[use] += float64(max(ns-savingNS, 0))
	p.NS[checkpoint] += float64(savingNS)
	switch use {
	case training:
		p.FinalNS = 0
	case evaluation:
		p.FinalNS += float64(max(ns-savingNS, 0))
	}
	return p
}

// Add takes a batch.
func (s *wallTime) Add(rows trace.Rows) {
	for i := range rows.Steps {
		s.addStep(&rows.Steps[i])
	}
	for i := range rows.Spans {
		// A checkpoint in a step is in that step's row.
		if row := &rows.Spans[i]; row.Step == nil && row.Kind == trace.CheckpointSpan {
			s.add(&row.Process, row.Start, row.DurationNS, checkpoint, 0)
		}
	}
}

// addStep takes a row of the steps table.
func (s *wallTime) addStep(row *trace.Step) {
	use, savingNS := training, max(ptr.Deref(row.CheckpointNS, 0), 0)
	if row.Kind == trace.Eval {
		use = evaluation
	}
	// A save's time on the host includes its wait for the steps before it.
	start, _ := row.DeviceStart()
	savingNS = ptr.Deref(row.DeviceCheckpointNS, savingNS-max(int64(start.Sub(row.Start)), 0))
	savingNS = max(min(savingNS, row.TimeNS()), 0)
	s.add(&row.Process, start, row.TimeNS(), use, savingNS).noteSave(row, savingNS)
}

// Merge takes over the processes of another recorder.
func (s *wallTime) Merge(other *wallTime) {
	stats.MergeMaps(&s.Processes, other.Processes, func(p, o *timedProcess) {
		p.Life, p.FinalNS = p.Life.Union(o.Life), p.FinalNS+o.FinalNS
		for use := range p.NS {
			p.NS[use] += o.NS[use]
		}
		stats.MergeMaps(&p.Saves, o.Saves, (*saves).merge)
	})
}

// timedNode is worked out by its own clock.
type timedNode struct {
	recorded  model.Interval
	processes []*timedProcess
	warmupNS  float64
}

func (s *wallTime) nodes(manifests []trace.Manifest, r *model.Report) map[string]*timedNode {
	nodes := map[string]*timedNode{}
	at := func(host string, within model.Interval) *timedNode {
		if nodes[host] == nil {
			nodes[host] = &timedNode{recorded: within}
		}
		nodes[host].recorded = nodes[host].recorded.Union(within)
		return nodes[host]
	}
	for _, m := range manifests {
		if !m.StartedAt.IsZero() && !m.UpdatedAt.Before(m.StartedAt) {
			at(m.Host, model.Interval{FromUS: m.StartedAt.UnixMicro(), ToUS: m.UpdatedAt.UnixMicro()})
		}
	}
	for id, p := range s.Processes {
		n := at(id.Host, p.Life)
		n.processes = append(n.processes, p)
	}
	for _, rank := range r.Ranks {
		if n := nodes[rank.Host]; n != nil {
			n.warmupNS += float64(rank.WarmupNS)
		}
	}
	return nodes
}

// account averages over the processes that ran side by side. Time before and between launches is start-up.
func (n *timedNode) account(sawStart bool) (ns uses) {
	slices.SortFunc(n.processes, func(a, b *timedProcess) int { return cmp.Compare(a.Life.FromUS, b.Life.FromUS) })
	var lived, covered, accounted float64
	reached := n.recorded.FromUS
	for _, p := range n.processes {
		if sawStart {
			ns[startup] += max(model.Interval{FromUS: reached, ToUS: p.Life.FromUS}.NS(), 0)
		}
		covered += max(model.Interval{FromUS: max(reached, p.Life.FromUS), ToUS: p.Life.ToUS}.NS(), 0)
		lived += max(p.NS[training]+p.NS[evaluation]+p.NS[checkpoint], p.Life.NS())
		reached = max(reached, p.Life.ToUS)
		for use := training; use <= checkpoint; use++ {
			ns[use] += p.NS[use]
		}
	}
	ns[warmup] = min(n.warmupNS, ns[training])
	ns[training] -= ns[warmup]
	for use := warmup; use <= checkpoint; use++ {
		ns[use] *= covered / max(lived, 1)
		accounted += ns[use]
	}
	ns[outside] = max(n.recorded.NS()-ns[startup]-accounted, 0)
	return ns
}

// Describe needs the report's job, ranks and cards. It leaves Time nil if nothing says how long the run took.
func (s *wallTime) Describe(r *model.Report, manifests []trace.Manifest) {
	nodes := s.nodes(manifests, r)
	cardsOn := lo.CountValuesBy(r.GPUs, func(g model.GPU) string { return g.Host })
	var wall, cards uses
	var allWall, allCards float64
	for _, host := range slices.Sorted(maps.Keys(nodes)) {
		for use, ns := range nodes[host].account(!r.Job.Attached || r.Job.Scheduled != nil) {
			wall[use], allWall = wall[use]+ns, allWall+ns
			cards[use], allCards = cards[use]+ns*float64(cardsOn[host]), allCards+ns*float64(cardsOn[host])
		}
	}
	// A part of a run has no start-up or end to account for.
	if allWall == 0 || r.Part != nil {
		return
	}
	describe := func(wallNS, cardNS float64) model.Use {
		use := model.Use{WallNS: stats.Round(wallNS / float64(len(nodes))), SharePct: math.Round(1e5*wallNS/allWall) / 1e3}
		if len(r.GPUs) > 0 {
			use.GPUHours = new(math.Round(1e6*cardNS/float64(time.Hour)) / 1e6)
		}
		return use
	}
	t := &model.Time{Use: describe(allWall, allCards), Uses: map[string]model.Use{}}
	var evaluated, final float64
	for _, p := range s.Processes {
		evaluated, final = evaluated+p.NS[evaluation], final+p.FinalNS
	}
	t.FinalEvaluationShare, t.Saves = final/max(evaluated, 1), s.longestSaves(r)
	for use, name := range model.Uses {
		// With no rows, nobody knows that none of the time was training.
		if len(s.Processes) > 0 || use == outside {
			t.Uses[name] = describe(wall[use], cards[use])
		}
	}
	r.Time = t
}

type saves struct{ Count, NS int64 }

func (s *saves) merge(o *saves) { s.Count, s.NS = s.Count+o.Count, s.NS+o.NS }

func (p *timedProcess) noteSave(row *trace.Step, ns int64) {
	if ns > 0 {
		p.PendingSaves.merge(&saves{1, ns})
	}
	if row.Kind == trace.Train && p.PendingSaves.Count > 0 {
		stats.Entry(&p.Saves, min(max(row.Step, 0), model.OpeningSteps)).merge(&p.PendingSaves)
		p.PendingSaves = saves{}
	}
}

// longestSaves goes by one process, since the others wait for it.
func (s *wallTime) longestSaves(r *model.Report) (longest model.Saves) {
	for _, rank := range r.Ranks {
		p := s.Processes[rank.ID()]
		if p == nil {
			continue
		}
		var steady saves
		for step, some := range p.Saves {
			if step >= rank.Warmup {
				steady.merge(some)
			}
		}
		if ns := float64(steady.NS); ns > longest.NS {
			longest = model.Saves{Count: steady.Count, NS: ns, OfNS: ns + p.NS[training] + p.NS[evaluation] - float64(rank.WarmupNS)}
		}
	}
	return longest
}
