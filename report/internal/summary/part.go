package summary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// ParseSteps takes "A:B" for steps A to B-1, where either may be left out, or one number.
func ParseSteps(text string) (first, end int64, err error) {
	from, to, isRange := strings.Cut(strings.ReplaceAll(text, " ", ""), ":")
	first, badFirst := strconv.ParseInt(cmp.Or(from, "0"), 10, 64)
	end, badEnd := strconv.ParseInt(cmp.Or(to, fmt.Sprint(int64(math.MaxInt64))), 10, 64)
	if !isRange {
		end = first + 1
	}
	if badFirst != nil || badEnd != nil || first < 0 || end <= first {
		return 0, 0, fmt.Errorf("cannot use --steps %q; write 100:110 for the ten steps from 100", text)
	}
	return first, end, nil
}

// sieve keeps the rows of the chosen steps, and of the time that those took.
type sieve struct {
	rank       *int32
	first, end int64
	allSteps   bool
	// These are by the clock of each node that has a chosen step.
	from, to map[string]time.Time
	lastStep int64
}

// LoadPart is Load for one rank, unless that is nil, and for some steps, unless those are empty.
func LoadPart(rank *int32, steps string, dirs ...string) (_ *Summary, err error) {
	v := &sieve{rank: rank, end: math.MaxInt64, allSteps: steps == "", from: map[string]time.Time{}, to: map[string]time.Time{}, lastStep: -1}
	var names []string
	if rank != nil {
		names = append(names, fmt.Sprint("rank ", *rank))
	}
	if steps != "" {
		if v.first, v.end, err = ParseSteps(steps); err != nil {
			return nil, err
		}
	}
	if _, _, err = Scan(dirs, v.choose); err != nil {
		return nil, err
	}
	switch {
	case v.lastStep < 0 && rank != nil:
		return nil, fmt.Errorf("the run has no steps of rank %d; `gpuprof report` lists its ranks", *rank)
	case v.lastStep < 0:
		return nil, errors.New("the run has no steps; `gpuprof report` says why")
	case len(v.from) == 0:
		return nil, fmt.Errorf("the run has steps 0 to %d; choose some of those with --steps", v.lastStep)
	case steps != "":
		names = append(names, fmt.Sprintf("steps %d to %d", v.first, min(v.end-1, v.lastStep)))
	}
	s := &Summary{part: new(strings.Join(names, ", "))}
	run, err := openRun(dirs)
	if err != nil {
		return nil, err
	}
	s.scan = func(ctx context.Context, first, last int64, visit func(trace.Rows), tables ...string) []error {
		return run.scanSteps(ctx, first, last, func(all trace.Rows) {
			// One step's kernels do divide by rank.
			rows := v.sift(all)
			rows.Kernels = only(all.Kernels, func(r *trace.Kernel) bool { return v.keeps(r.Process, r.Start, nil, r.Step) })
			visit(rows)
		}, tables...)
	}
	manifests, damaged, err := Scan(dirs, func(rows trace.Rows) { s.Add(v.sift(rows)) })
	s.addDamage(damaged)
	for _, m := range manifests {
		if _, isChosen := v.from[m.Host]; isChosen {
			s.AddManifest(v.narrow(m))
		}
	}
	return s, err
}

func (v *sieve) isRanks(p trace.Process) bool { return v.rank == nil || ptr.Equal(p.Rank, v.rank) }

func (v *sieve) choose(rows trace.Rows) {
	for _, row := range rows.Steps {
		if row.Kind != trace.Train || !v.isRanks(row.Process) {
			continue
		}
		v.lastStep = max(v.lastStep, row.Step)
		if row.Step < v.first || row.Step >= v.end {
			continue
		}
		if from, isKnown := v.from[row.Host]; !isKnown || row.Start.Before(from) {
			v.from[row.Host] = row.Start
		}
		if end := row.Start.Add(time.Duration(row.DurationNS)); end.After(v.to[row.Host]) {
			v.to[row.Host] = end
		}
	}
}

func (v *sieve) isWithin(host string, at time.Time) bool {
	from, isChosen := v.from[host]
	return isChosen && (v.allSteps || !at.Before(from) && at.Before(v.to[host]))
}

// keeps goes by a row's training step if it has one, and else by its time.
func (v *sieve) keeps(p trace.Process, at time.Time, kind *string, step *int64) bool {
	if step != nil && ptr.Deref(kind, trace.Train) == trace.Train {
		return v.isRanks(p) && *step >= v.first && *step < v.end
	}
	return v.isRanks(p) && v.isWithin(p.Host, at)
}

func only[T any](rows []T, keep func(*T) bool) []T {
	return slices.DeleteFunc(rows, func(row T) bool { return !keep(&row) })
}

func (v *sieve) sift(all trace.Rows) trace.Rows {
	return trace.Rows{
		Steps:   only(all.Steps, func(r *trace.Step) bool { return v.keeps(r.Process, r.Start, &r.Kind, &r.Step) }),
		Spans:   only(all.Spans, func(r *trace.Span) bool { return v.keeps(r.Process, r.Start, r.StepKind, r.Step) }),
		Calls:   only(all.Calls, func(r *trace.Call) bool { return v.keeps(r.Process, r.Start, r.StepKind, r.Step) }),
		Windows: only(all.Windows, func(r *trace.Window) bool { return v.keeps(r.Process, r.Start, nil, nil) }),
		Metrics: only(all.Metrics, func(r *trace.Metric) bool { return v.keeps(r.Process, r.Time, nil, r.Step) }),
		GPU:     only(all.GPU, func(r *trace.GPU) bool { return v.isWithin(r.Host, r.Time) }),
		Host:    only(all.Host, func(r *trace.Host) bool { return v.isWithin(r.Host, r.Time) }),
		Ports:   only(all.Ports, func(r *trace.Port) bool { return v.isWithin(r.Host, r.Time) }),
		// A row of stacks may be of many steps, and is kept if it reaches into the chosen ones.
		Stacks: only(all.Stacks, func(r *trace.Stack) bool {
			if r.Step != nil && r.LastStep != nil && ptr.Deref(r.StepKind, "") == trace.Train {
				return v.isRanks(r.Process) && *r.LastStep >= v.first && *r.Step < v.end
			}
			return v.keeps(r.Process, r.Start, nil, nil)
		}),
	}
}

// narrow leaves out what a manifest says of the whole run. That includes captures, whose figures do not divide by step.
func (v *sieve) narrow(m trace.Manifest) trace.Manifest {
	m.Captures = nil
	if v.rank != nil {
		m.GPUs = slices.DeleteFunc(slices.Clone(m.GPUs), func(g trace.JobGPU) bool { return len(g.Ranks) > 0 && !slices.Contains(g.Ranks, *v.rank) })
	}
	if !v.allSteps {
		m.Hang, m.Deaths, m.Growth = nil, nil, nil
	}
	return m
}

// FiguresOfNode is Figures for one recorder's rows. If they are a part of the job's, the other nodes' ranks are not missed.
func (s *Summary) FiguresOfNode(isPart bool) *model.Report {
	if isPart {
		s.part = new("one node")
		defer func() { s.part = nil }()
	}
	return s.Figures()
}
