package follow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A recorder is stale when it has missed several of its turns: one each second for a feed, and each ten for a manifest.
const staleAfter, staleAfterWithoutFeed = 5 * time.Second, 25 * time.Second

// State says how current a view is.
type State string

// The states.
const (
	Live     State = "live"
	Stale    State = "stale"
	Finished State = "finished"
)

// View is a run as of one moment. Nothing in it changes.
type View struct {
	*model.Report
	Dir string
	// Window has the figures since WindowStart, or is nil.
	Window      *model.Report
	WindowStart time.Time

	State State
	// Warning says who has gone quiet, or why the view is behind.
	Warning string
	// Open has the recorders that have not closed, the quietest first.
	Open []Recorder

	// These are the latest of what is being recorded.
	Progress map[trace.ProcessID]trace.Progress
	Recent   map[trace.ProcessID][]Step
	Cards    map[Card]trace.GPU
	Nodes    map[string][]trace.Host
	Ports    map[Port]trace.Port
}

// Recorder says for how long one has written nothing.
type Recorder struct {
	Host, Name string
	Age        time.Duration
	Stale      bool
}

func (f *Follower) describe() *View {
	v := &View{Dir: f.dir, WindowStart: f.windowStart, Progress: map[trace.ProcessID]trace.Progress{}}
	clocks, unfed := map[string]time.Time{}, false
	for name, r := range f.recorders {
		if r.saved.Closed {
			continue
		}
		open := Recorder{Host: r.saved.Host, Name: name, Age: max(time.Since(r.heard), 0).Truncate(time.Second)}
		open.Stale = open.Age >= staleAfterWithoutFeed+r.saved.Lag() || r.reader != nil && open.Age >= staleAfter
		v.Open = append(v.Open, open)
		if open.Stale {
			continue
		}
		unfed = unfed || r.reader == nil && r.saved.UpdatedAt.Sub(r.saved.StartedAt) > staleAfter
		clocks[open.Host] = stats.Later(clocks[open.Host], r.latest.UpdatedAt)
		for _, p := range r.latest.Ranks {
			v.Progress[trace.ProcessID{Host: p.Host, PID: p.PID}] = p
		}
	}
	slices.SortFunc(v.Open, func(a, b Recorder) int { return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.Name, b.Name)) })
	v.State, v.Warning = f.state(v.Open, unfed)
	if f.view != nil && !f.changed {
		if v.Warning == f.view.Warning && v.State == f.view.State {
			return f.view
		}
		v.Report, v.Window = f.view.Report, f.view.Window
	} else if f.whole != nil {
		v.Report, v.Window = f.figuresOf(f.whole), f.figuresOf(f.window)
	} else {
		return nil
	}
	f.now.describe(v, clocks)
	return v
}

func (f *Follower) figuresOf(s *summary.Summary) *model.Report {
	if s == nil {
		return nil
	}
	for _, r := range f.recorders {
		s.AddManifest(r.latest)
	}
	return s.Figures()
}

func (f *Follower) state(open []Recorder, unfed bool) (_ State, warning string) {
	stale := slices.DeleteFunc(slices.Clone(open), func(r Recorder) bool { return !r.Stale })
	switch {
	case f.problem != nil:
		return Stale, "The run can no longer be read: " + f.problem.Error()
	case len(open) == 0 && !f.outdated:
		return Finished, ""
	case len(stale) > 0:
		warning = fmt.Sprintf("No word from %s for %s", stale[0].Host, Age(stale[0].Age))
		if len(stale) > 1 {
			warning += ", nor from " + units.Counted(len(stale)-1, "other recorder")
		}
		return Stale, warning + ": it is stopped, killed or cut off."
	case unfed:
		return Live, "A recorder has no feed that this gpuprof can read, so figures lag by 10 s."
	}
	return Live, ""
}

// Age writes whole seconds.
func Age(d time.Duration) string {
	if d < 2*time.Minute {
		return fmt.Sprintf("%d s", d/time.Second)
	}
	return units.Duration(int64(d))
}

// Caution is the warning, or else says how the job failed, or names a file that the figures lack.
func (v *View) Caution() string {
	switch failure := v.Failure(); {
	case v.Warning != "":
		return v.Warning
	case failure != "" && v.State == Finished:
		return "Failed: " + failure
	case len(v.Damaged) > 0:
		return "Damaged: " + v.Damaged[0]
	}
	return ""
}

// Shown is the window if there is one, and otherwise the whole run.
func (v *View) Shown() *model.Report { return cmp.Or(v.Window, v.Report) }

// Done is how far the job is towards its total. Attempts add up, unless that shows the job to have started over.
func (v *View) Done() int64 {
	if n, total := len(v.Attempts), v.Job.TotalSteps; n > 1 && total != nil && v.Steps.Count > *total {
		return ptr.Deref(v.Attempts[n-1].Steps, v.Steps.Count)
	}
	return v.Steps.Count
}

// Left is how long the steps to come will take, with as much evaluation and saving as so far. It is nil if nobody knows.
func (v *View) Left() *int64 {
	taken, total := v.Steps.InTurn.AfterWarmup, v.Job.TotalSteps
	if total == nil || v.Time == nil || v.State != Live || v.Steps.FirstStepsOnly || taken < 1 || *total < v.Done() {
		return nil
	}
	uses := v.Time.Uses
	stepNS := float64(uses["training"].WallNS+uses["evaluation"].WallNS+uses["checkpoint"].WallNS) / float64(taken)
	return new(stats.Round(stepNS * float64(*total-v.Done())))
}

// Loss is the last that the job reported, or empty.
func (v *View) Loss() string {
	metrics := model.LossesFirst(v.Metrics)
	switch {
	case len(metrics) == 0 || !strings.Contains(strings.ToLower(metrics[0].Name), "loss"):
		return ""
	case metrics[0].Last == nil:
		return "not finite"
	}
	return units.Short(*metrics[0].Last)
}

// Phase is the one that a rank is in, or a dash.
func (v *View) Phase(r model.Rank) string {
	if p, isKnown := v.Progress[r.ID()]; isKnown {
		return lo.Ternary(p.Ended, "ended", p.Phase)
	}
	return units.Dash
}

// Gauges has each of the job's cards as of now or, in a finished run, over all of it.
// One that has no recent sample has no figures.
func (v *View) Gauges() (gauges []gpus.Gauge) {
	for _, g := range v.GPUs {
		if v.State == Finished {
			gauges = append(gauges, gpus.Overall(g))
		} else {
			gauges = append(gauges, gpus.Latest(g, v.Cards[Card{g.Host, g.UUID}]))
		}
	}
	return gauges
}
