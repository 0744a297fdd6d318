// Package walltime accounts for a run's wall time and GPU-hours.
package walltime

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Processes beyond maxProcesses go unaccounted.
const maxProcesses = 1 << 14

// These follow model.Uses.
const (
	startup = iota
	warmup
	training
	evaluation
	checkpoint
	other
	useCount
)

type uses [useCount]float64

// Summary accumulates what each process spent its time on. Its zero value is empty.
type Summary struct {
	Processes map[processID]*process
}

type processID struct {
	Host string
	PID  int32
}

type process struct {
	Life model.Interval
	NS   uses
	// finalNS is the evaluation since its last training step.
	FinalNS float64
	// Saves has those that training followed, by the step that did, up to openingSteps. PendingSaves came in evaluation since.
	Saves        map[int64]saves
	PendingSaves saves
}

func (s *Summary) add(who *trace.Process, start time.Time, ns int64, use int, savingNS int64) *process {
	id := processID{who.Host, who.PID}
	at := model.Interval{FromUS: start.UnixMicro(), ToUS: start.UnixMicro() + max(ns, 0)/1000}
	p := s.Processes[id]
	if p == nil {
		p = &process{Life: at}
		if s.Processes == nil {
			s.Processes = map[processID]*process{}
		}
		if len(s.Processes) < maxProcesses {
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
func (s *Summary) Add(rows trace.Rows) {
	for i := range rows.Steps {
		s.addStep(&rows.Steps[i])
	}
	for i := range rows.Spans {
		s.addSpan(&rows.Spans[i])
	}
}

// addStep takes a row of the steps table.
func (s *Summary) addStep(row *trace.Step) {
	use, savingNS := training, int64(0)
	if row.Kind == trace.Eval {
		use = evaluation
	}
	if row.CheckpointNS != nil {
		savingNS = max(*row.CheckpointNS, 0)
	}
	// A save's time on the host includes its wait for the steps before it.
	start, _ := row.DeviceStart()
	savingNS = ptr.Deref(row.DeviceCheckpointNS, savingNS-max(int64(start.Sub(row.Start)), 0))
	savingNS = max(min(savingNS, row.TimeNS()), 0)
	s.add(&row.Process, start, row.TimeNS(), use, savingNS).noteSave(row, savingNS)
}

// addSpan takes any span, for the checkpoints that are in no step.
func (s *Summary) addSpan(row *trace.Span) {
	if row.Step == nil && row.Kind == trace.CheckpointSpan {
		s.add(&row.Process, row.Start, row.DurationNS, checkpoint, 0)
	}
}

// Merge takes over the processes of another recorder.
func (s *Summary) Merge(other *Summary) {
	stats.MergeMaps(&s.Processes, other.Processes, func(p, o *process) {
		p.Life, p.FinalNS = p.Life.Union(o.Life), p.FinalNS+o.FinalNS
		for use := range p.NS {
			p.NS[use] += o.NS[use]
		}
		for step, more := range o.Saves {
			p.addSaves(step, more)
		}
	})
}

// node is worked out by its own clock.
type node struct {
	recorded  model.Interval
	processes []*process
	warmupNS  float64
	cards     float64
}

func (s *Summary) nodes(manifests []trace.Manifest, r *model.Report) map[string]*node {
	nodes := map[string]*node{}
	at := func(host string, within model.Interval) *node {
		if nodes[host] == nil {
			nodes[host] = &node{recorded: within}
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
	for _, g := range r.GPUs {
		if n := nodes[g.Host]; n != nil {
			n.cards++
		}
	}
	return nodes
}

// account averages over the processes that ran side by side. Time before and between launches is start-up.
func (n *node) account(sawStart bool) (ns uses) {
	slices.SortFunc(n.processes, func(a, b *process) int { return cmp.Compare(a.Life.FromUS, b.Life.FromUS) })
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
	ns[other] = max(n.recorded.NS()-ns[startup]-accounted, 0)
	return ns
}

// Describe needs the report's job, ranks and cards. It leaves Time nil if nothing says how long the run took.
func (s *Summary) Describe(r *model.Report, manifests []trace.Manifest) {
	nodes := s.nodes(manifests, r)
	var wall, cards uses
	var allWall, allCards float64
	for _, host := range slices.Sorted(maps.Keys(nodes)) {
		for use, ns := range nodes[host].account(!r.Job.Attached || r.Job.Scheduled != nil) {
			wall[use], allWall = wall[use]+ns, allWall+ns
			cards[use], allCards = cards[use]+ns*nodes[host].cards, allCards+ns*nodes[host].cards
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
		if len(s.Processes) > 0 || use == other {
			t.Uses[name] = describe(wall[use], cards[use])
		}
	}
	r.Time = t
}
