package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	leastDriftSteps, driftShare = 40, 0.15
	// A jump has leastLevel periods on either side, of which keptShare stay on their side of halfway.
	jumpShare, leastLevel, keptShare = 0.3, 8, 0.85
	leastJumpNS                      = 0.5e9
	// A sawtooth has leastTeeth, each of leastTooth periods, and a height of toothShare of the step.
	leastTeeth, leastTooth, toothShare = 3, 6, 0.25
)

// course is a stretch's periods, in order.
type course []model.Period

// trend is a change in step time over the run.
type trend struct {
	// Loss has what it adds to the mean step.
	ledger.Loss
	// sentence has the blanks that a cause's has.
	sentence, advice string
}

// trends are tried in order on each course.
var trends = []func(*evidence, course) *trend{slowdown, sawtooth, drift}

// withTrend adds how step time changes to the ledger's findings. A trend's time is in the ledger too, and where it is
// most of one finding's, the two are one loss and are told as one.
func (e *evidence) withTrend(found []model.Finding) []model.Finding {
	t := e.firstTrend()
	if t == nil {
		return found
	}
	t.NS, t.OfNS, t.RunNS = t.MeanNS, e.ledger.UsualNS, t.MeanNS*float64(e.Steps.InTurn.AfterWarmup)
	own := e.describe(&t.Loss, cause{sentence: t.sentence, advice: []advice{{text: t.advice}}})
	at := slices.IndexFunc(found, func(f model.Finding) bool {
		isThere := ptr.Equal(f.Phase, own.Phase) || f.ID == "straggler" || f.ID == "throttled"
		return isThere && f.CostNS != nil && *own.CostNS >= *f.CostNS/2 && *f.CostNS >= *own.CostNS/2
	})
	switch {
	case at < 0:
		return append(found, own)
	case causes[found[at].ID].isVague:
		own.Where = cmp.Or(own.Where, found[at].Where)
		found[at] = own
	default:
		found[at].Evidence += " " + own.Summary
	}
	return found
}

// firstTrend judges each of a sweep's models by itself.
func (e *evidence) firstTrend() *trend {
	if e.ranInTurn() {
		return nil
	}
	for _, c := range e.courses() {
		for _, find := range trends {
			if t := find(e, c); t != nil {
				return t
			}
		}
	}
	return nil
}

// rising starts a trend that adds ns to the mean step of a course, most of it in a phase.
func (e *evidence) rising(id string, c course, ns float64, phase, evidence string) *trend {
	t := &trend{Loss: ledger.Loss{Cause: id, Phase: phase, Evidence: evidence}}
	t.MeanNS = ns * float64(c.steps()) / float64(course(e.Steps.History).steps())
	if culprit := profile.RolesIn(e.Profile).MainCulprit(profile.InPhase(e.Profile, phase)); culprit != nil {
		t.Where, t.Evidence = &culprit.Frame, evidence+" "+culprit.InPhase()
	}
	return t
}

// ranInTurn is true if processes of one node took unlike numbers of steps. The history
// pools them by step number, so it is then no one's course.
func (e *evidence) ranInTurn() bool {
	first := map[string]model.Rank{}
	for _, r := range e.Ranks {
		if r.Duration == nil || r.Steps < model.LeastStepsForFindings {
			continue
		}
		other, isKnown := first[r.Host]
		if !isKnown {
			first[r.Host] = r
		} else if 10*min(r.Steps, other.Steps) < 9*max(r.Steps, other.Steps) {
			return true
		}
	}
	return false
}

func (e *evidence) courses() (all []course) {
	if len(e.Steps.Stretches) == 0 {
		return []course{e.Steps.History}
	}
	for i, first := range e.Steps.Stretches {
		end := int64(math.MaxInt64)
		if i+1 < len(e.Steps.Stretches) {
			end = e.Steps.Stretches[i+1]
		}
		// Its first step has the making of its model.
		all = append(all, slices.DeleteFunc(slices.Clone(e.Steps.History), func(p model.Period) bool { return p.FirstStep <= first || p.LastStep >= end }))
	}
	return all
}

func (c course) column(figure func(model.Period) float64) []float64 {
	return lo.Map(c, func(p model.Period, _ int) float64 { return figure(p) })
}

func (c course) typical() []float64 {
	return c.column(func(p model.Period) float64 { return p.TypicalNS })
}

// meanNS leaves out the slowest and the quickest twentieth, which may be stalls or saves.
func (c course) meanNS() float64 {
	sorted := slices.Sorted(slices.Values(c.typical()))
	return lo.Mean(sorted[len(sorted)/20 : len(sorted)-len(sorted)/20])
}

func (c course) steps() int64 {
	if len(c) == 0 {
		return 0
	}
	return c[len(c)-1].LastStep - c[0].FirstStep + 1
}

// grown gives the phase whose median is highest above that of earlier periods.
func (c course) grown(earlier course) (phase string, ns float64) {
	for i, name := range model.PhaseNames {
		inPhase := func(p model.Period) float64 { return p.PhasesNS[i] }
		if grew := median.Of(c.column(inPhase)) - median.Of(earlier.column(inPhase)); i == 0 || grew > ns {
			phase, ns = name, grew
		}
	}
	return phase, ns
}

func drift(e *evidence, c course) *trend {
	first, last, rises := steadyRise(c.typical())
	if !rises || min(e.Steps.Steady, c.steps()) < leastDriftSteps || !matters(last-first, e.ledger.UsualNS, driftShare) {
		return nil
	}
	// Without the hook, nothing else tells the models of a sweep apart.
	if e.Context["version.python"] == "" && isStaircase(c.typical(), last-first) {
		return nil
	}
	phase, grew := c[len(c)-len(c)/parts:].grown(c[:len(c)/parts])
	// The first fifth is itself an eighth of the way up from the start.
	startNS := first - (last-first)/8
	t := e.rising("drift", c, c.meanNS()-startNS, phase, fmt.Sprintf(
		"Steps take %s in the run's first fifth and %s in its last, and %s grows by %s.",
		duration(first), duration(last), model.PhaseInWords(phase), duration(grew)))
	t.sentence = "Steps get slower as the run goes on, which on average costs {cost}."
	t.advice = e.advise("",
		advice{"", ledger.PyTorch,
			"Look for a list or a graph that grows with each step, as `total += loss` does without .detach()."},
		advice{"", 0, "Look for a list that grows with each step."})
	return t
}

// isStaircase is true of values that rise in a few sudden jumps, and hardly at all between those.
func isStaircase(values []float64, rise float64) bool {
	lag := max(len(values)/25, 1)
	var changes []float64
	for i := lag; i < len(values); i++ {
		changes = append(changes, values[i]-values[i-lag])
	}
	return median.Of(changes) < rise*float64(lag)/float64(len(values))/4
}

// jumpIn gives the place at which values go from one level to a higher one, and stay there, or 0.
// The first level has leastBefore values or more.
func jumpIn(values []float64, leastBefore int) (at int) {
	// The best split leaves the fewest on the wrong side of halfway between the levels at the two ends.
	if len(values) < 2*leastLevel {
		return 0
	}
	low, high := median.Of(values[:leastBefore]), median.Of(values[len(values)-leastLevel:])
	wrong, fewest := 0, 0
	for i, value := range values {
		if value > (low+high)/2 {
			wrong++
		} else {
			wrong--
		}
		if wrong < fewest {
			at, fewest = i+1, wrong
		}
	}
	// A run that goes back to the pace it began with has not slowed down.
	if at < leastBefore || len(values)-at < leastLevel || high < (1+jumpShare/2)*low {
		return 0
	}
	keeps := func(side []float64, isHigh bool) bool {
		kept := slices.DeleteFunc(slices.Clone(side), func(value float64) bool { return value > (low+high)/2 != isHigh })
		return float64(len(kept)) >= keptShare*float64(len(side))
	}
	// A ramp, too, has a low half and a high one.
	const near, suddenShare = 5, 0.7
	isSudden := median.Of(values[at:at+near])-median.Of(values[max(at-near, 0):at]) >= suddenShare*(high-low)
	if !isSudden || !keeps(values[:at], false) || !keeps(values[at:], true) {
		return 0
	}
	return at
}

func slowdown(e *evidence, c course) *trend {
	// In a long run, a period or two have steps enough.
	const leastStepsBefore = 16
	leastBefore := 1
	for leastBefore < min(leastLevel, len(c)) && c[:leastBefore].steps() < leastStepsBefore {
		leastBefore++
	}
	at := jumpIn(c.typical(), leastBefore)
	if at == 0 {
		return nil
	}
	before, after := median.Of(c[:at].typical()), median.Of(c[at:].typical())
	lost := (after - before) * float64(c[at:].steps())
	if after < (1+jumpShare)*before || lost < leastJumpNS || !matters(after-before, e.ledger.UsualNS, driftShare) {
		return nil
	}
	phase, grew := c[at:].grown(c[:at])
	step, about := c[at].FirstStep, ""
	if c[at].LastStep > step {
		about = "about "
	}
	t := &trend{
		Loss: ledger.Loss{
			Cause: "slowdown", Phase: phase, MeanNS: lost / float64(course(e.Steps.History).steps()),
			Evidence: fmt.Sprintf("The greatest change is in %s, by %s.", model.PhaseInWords(phase), duration(grew)),
		},
		sentence: fmt.Sprintf("Steps slow down from %s to %s at %sstep %d, and stay slow.",
			duration(before), duration(after), about, step),
		advice: "Look at what the job starts to do at that step, or at what started on its node then.",
	}
	earlier := c[at-1].FirstStep
	later := slices.DeleteFunc(profile.InPhase(e.Profile, phase), func(s *model.Sampled) bool { return s.FirstStep < earlier })
	culprit := profile.RolesIn(e.Profile).Culprit(later, 0)
	if culprit != nil && culprit.NS >= profile.NamedShare*t.MeanNS && e.isAbsentBefore(culprit.Frame, phase, earlier) {
		t.Where = &culprit.Frame
		t.Evidence += fmt.Sprintf(" From then on, %v takes time that it did not before.", culprit.Frame)
	}
	return t
}

func (e *evidence) isAbsentBefore(line trace.Frame, phase string, step int64) bool {
	const strays = 2
	var steps int64
	for _, s := range profile.InPhase(e.Profile, phase) {
		if s.FirstStep < step && slices.Contains(s.Frames, line) {
			steps += min(s.Count, step-s.FirstStep)
		}
	}
	return steps <= strays
}

// usualRange is how far step time varies, without the quickest and the slowest tenth.
func (c course) usualRange() float64 {
	sorted := slices.Sorted(slices.Values(c.typical()))
	return sorted[len(sorted)*9/10] - sorted[len(sorted)/10]
}

// teethIn cuts a course where step time falls by half of its range, and gives the pieces through which it rises.
func teethIn(c course) (teeth []course, pieces int) {
	values := c.typical()
	if len(values) < leastTeeth*leastTooth {
		return nil, 0
	}
	height, start := c.usualRange(), 0
	for i := 2; i <= len(values); i++ {
		// One slow step is no tooth, so two in a row must have been high. A period may hold both the top and the bottom.
		falls := i == len(values) || i-start >= leastTooth && min(values[i-1], values[i-2])-min(values[i], values[min(i+1, len(values)-1)]) >= height/2 &&
			values[i] < values[i-1]-height/4
		if !falls || i-start < leastTooth {
			continue
		}
		thirds := stats.Medians(values[start:i], 3)
		if min(thirds[1]-thirds[0], thirds[2]-thirds[1]) >= height/8 {
			teeth = append(teeth, c[start:i])
		}
		pieces, start = pieces+1, i
	}
	return teeth, pieces
}

func sawtooth(e *evidence, c course) *trend {
	teeth, pieces := teethIn(c)
	if len(teeth) < leastTeeth || 4*len(teeth) < 3*pieces {
		return nil
	}
	var starts, ends course
	var lengths []float64
	for _, tooth := range teeth {
		n := max(len(tooth)/8, 1)
		starts, ends, lengths = append(starts, tooth[:n]...), append(ends, tooth[len(tooth)-n:]...), append(lengths, float64(tooth.steps()))
	}
	low, high := median.Of(starts.typical()), median.Of(ends.typical())
	// Where one odd step in each cycle makes most of the height, the climb through the others is only noise.
	if !matters(high-low, e.ledger.UsualNS, toothShare) || c.usualRange() < (high-low)/2 {
		return nil
	}
	phase, grew := ends.grown(starts)
	cycle := fmt.Sprintf("each cycle of about %.0f steps", median.Of(lengths))
	if epochs := e.Steps.Epochs.Count + 1; math.Abs(epochs-float64(pieces)) <= 1 {
		cycle = "each epoch"
	}
	// A tooth's first eighth is itself a fourteenth of the way up from its start.
	startNS := low - (high-low)/14
	t := e.rising("sawtooth", c, c.meanNS()-startNS, phase, fmt.Sprintf(
		"Step time climbs from %s to %s, %d times, and %s grows by %s.",
		duration(low), duration(high), len(teeth), model.PhaseInWords(phase), duration(grew)))
	t.sentence = "Steps slow down within " + cycle + " and then recover, which on average costs {cost}."
	t.advice = "Look for something that grows with each step and is then reset, such as outputs that are kept for a metric."
	return t
}
