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
	"github.com/gpuprof/gpuprof/report/internal/stats"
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

// selection keeps the rows of the chosen steps, and of the time that those took.
type selection struct {
	rank       *int32
	first, end int64
	allSteps   bool
	// These are by the clock of each node that has a chosen step.
	from, to map[string]time.Time
	lastStep int64
}

// LoadPart is Load for one rank, unless that is nil, and for some steps, unless those are empty.
func LoadPart(rank *int32, steps string, dirs ...string) (_ *Summary, err error) {
	v := &selection{rank: rank, end: math.MaxInt64, allSteps: steps == "", lastStep: -1}
	v.from, v.to = map[string]time.Time{}, map[string]time.Time{}
	var names []string
	if rank != nil {
		names = append(names, fmt.Sprint("rank ", *rank))
	}
	if steps != "" {
		if v.first, v.end, err = ParseSteps(steps); err != nil {
			return nil, err
		}
	}
	run, err := openRun(dirs)
	if err != nil {
		return nil, err
	}
	run.scanSteps(context.Background(), 0, math.MaxInt64, v.choose, "steps") // The second reading names any damage.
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
	s.scan = func(ctx context.Context, first, last int64, visit func(trace.Rows), tables ...string) []error {
		return run.scanSteps(ctx, first, last, func(rows trace.Rows) { visit(rows.Filter(v.keeps)) }, tables...)
	}
	// A capture's figures do not divide by step, so only a single step's view shows its rows.
	isSummed := func(k trace.Key) bool { return !k.OfCapture && v.keeps(k) }
	s.damaged = run.scan(func(rows trace.Rows) { s.Add(rows.Filter(isSummed)) })
	for _, m := range run.manifests {
		if _, isChosen := v.from[m.Host]; isChosen {
			s.AddManifest(v.narrow(m))
		}
	}
	return s, nil
}

func (v *selection) hasRank(rank *int32) bool { return v.rank == nil || ptr.Equal(rank, v.rank) }

func (v *selection) choose(rows trace.Rows) {
	for _, row := range rows.Steps {
		if row.Kind != trace.Train || !v.hasRank(row.Rank) {
			continue
		}
		v.lastStep = max(v.lastStep, row.Step)
		if row.Step < v.first || row.Step >= v.end {
			continue
		}
		if from, isKnown := v.from[row.Host]; !isKnown || row.Start.Before(from) {
			v.from[row.Host] = row.Start
		}
		v.to[row.Host] = stats.Later(v.to[row.Host], row.Start.Add(time.Duration(row.DurationNS)))
	}
}

// keeps goes by a row's training steps if it has any, and else by its time.
func (v *selection) keeps(k trace.Key) bool {
	if !k.OfNode && !v.hasRank(k.Rank) {
		return false
	}
	if k.FirstStep != nil {
		return *k.LastStep >= v.first && *k.FirstStep < v.end
	}
	from, isChosen := v.from[k.Host]
	return isChosen && (v.allSteps || !k.Start.Before(from) && k.Start.Before(v.to[k.Host]))
}

// narrow leaves out what a manifest says of the whole run.
func (v *selection) narrow(m trace.Manifest) trace.Manifest {
	m.Captures = nil
	if v.rank != nil {
		m.GPUs = slices.DeleteFunc(slices.Clone(m.GPUs), func(g trace.JobGPU) bool { return len(g.Ranks) > 0 && !slices.Contains(g.Ranks, *v.rank) })
	}
	if !v.allSteps {
		m.Hang, m.Deaths, m.Growth = nil, nil, nil
		m.OutOfMemory = slices.DeleteFunc(slices.Clone(m.OutOfMemory), func(e trace.OutOfMemory) bool {
			return e.Step == nil || *e.Step < v.first || *e.Step >= v.end
		})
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
