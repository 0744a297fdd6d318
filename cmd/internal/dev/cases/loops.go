//go:build linux && cgo

package cases

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	plainSteps  = "train 12 data=12 forward=8 backward=20 optimizer=10"
	evalPhases  = " data=12 forward=8 backward=0 optimizer=0"
	accumulated = "train 12 data=24 forward=16 backward=40 optimizer=10 checkpoint=40 other=*"
)

// planted has, for each loop of the jobs in cmd/gpuprof/testdata, its rows of each kind and the milliseconds planted
// in their phases. A phase that is left out must be null or, for other, next to nothing. "*" allows anything.
func planted(way string) map[string]string {
	// A rank's wait for another is comm to the probes, and part of the phase around it to the hook.
	comm := " comm=*"
	if way == User {
		comm = ""
	}
	loops := map[string]string{
		"accumulation":        "train 12 data=36 forward=24 backward=60 optimizer=10",
		"two_optimizers":      "train 12 data=12 forward=8 backward=20 optimizer=20",
		"gan":                 "train 12 data=12 forward=24 backward=60 optimizer=20",
		"evaluation":          plainSteps + "; eval 10" + evalPhases,
		"inference":           "eval 12" + evalPhases,
		"torch_save":          plainSteps + " checkpoint=80",
		"distributed_save":    plainSteps + " checkpoint=80 other=*",
		"async_save":          plainSteps + " checkpoint=40" + comm,
		"thread_save":         plainSteps,
		"chunked_loss":        "train 12 data=12 forward=8 backward=40 optimizer=10",
		"pipeline":            "train 12 data=48 forward=32 backward=80 optimizer=10",
		"no_loader":           "train 12 forward=8 backward=20 optimizer=10",
		"prefetch":            "train 12 forward=8 backward=20 optimizer=10",
		"persistent_workers":  "train 12 data=* forward=8 backward=20 optimizer=10",
		"respawned_workers":   "train 12 data=* forward=8 backward=20 optimizer=10",
		"reused_batches":      "train 20 data=0 forward=8 backward=20 optimizer=10",
		"resumed":             plainSteps,
		"threads":             "train 20 data=12 forward=8 backward=20 optimizer=10",
		"scaler":              plainSteps,
		"recompute_reentrant": "train 12 data=12 forward=8 backward=28 optimizer=10",
		"recompute_in_place":  "train 12 data=12 forward=8 backward=28 optimizer=10",
		"compiled_model":      plainSteps,
		"compiled_optimizer":  "train 12 data=12 forward=8 backward=20 other=10",
		"ranges":              plainSteps + " other=5",
		"ddp":                 plainSteps + comm,
		"fsdp":                plainSteps + comm,
		"schedule":            "train 12 data=12 forward=16 backward=40 optimizer=10" + comm,
		"with_lightning":      accumulated + "; eval 10" + evalPhases + " checkpoint=*",
		"with_transformers":   accumulated + "; eval 10" + evalPhases + " forward=60 checkpoint=*",
		"nano":                plainSteps + " checkpoint=40; eval 9" + evalPhases + " checkpoint=*",
	}
	if way == EBPF {
		loops["async_save"] = plainSteps + " comm=* other=*"
	}
	return loops
}

// Loop is one process's rows of one kind, beside what was planted in them.
type Loop struct {
	Name, Kind string
	PID        int32
	Steps      []trace.Step
	// Count is how many rows there should be. PlantedMS is by phase, and lacks those that may be anything.
	Count     int
	PlantedMS map[string]float64
	// Null lists the phases that should be.
	Null []string
}

// WantLoops checks what load cannot change in a job that ran these loops, and printed each one's name and pid.
func (r *Run) WantLoops(t testing.TB, way string, names []string) (loops []Loop) {
	t.Helper()
	var ran []string
	for _, match := range regexp.MustCompile(`loop (\w+) (\d+)`).FindAllStringSubmatch(r.Output, -1) {
		pid, _ := strconv.ParseInt(match[2], 10, 32)
		for rows := range strings.SplitSeq(planted(way)[match[1]], "; ") {
			loop := parseLoop(rows)
			loop.Name, loop.PID = match[1], int32(pid)
			loop.Steps = r.StepsOf(loop.PID, loop.Kind)
			loop.wantPlanted(t)
			loops = append(loops, loop)
		}
		ran = append(ran, match[1])
	}
	if slices.Sort(ran); !slices.Equal(slices.Compact(ran), slices.Sorted(slices.Values(names))) {
		t.Errorf("the loops that ran are %v, want %v", ran, names)
	}
	r.wantMarks(t, way, names)
	r.WantPhasesToAddUp(t)
	return loops
}

// StepsOf gives a process's rows of one kind.
func (r *Run) StepsOf(pid int32, kind string) []trace.Step {
	isOther := func(step trace.Step) bool { return step.PID != pid || step.Kind != kind }
	return slices.DeleteFunc(slices.Clone(r.Rows.Steps), isOther)
}

func parseLoop(text string) Loop {
	words := strings.Fields(text)
	loop := Loop{Kind: words[0], PlantedMS: map[string]float64{}}
	loop.Count, _ = strconv.Atoi(words[1])
	given := map[string]string{"other": "0"}
	for _, pair := range words[2:] {
		phase, ms, _ := strings.Cut(pair, "=")
		given[phase] = ms
	}
	for _, phase := range new(trace.Step).Phases() {
		if ms, err := strconv.ParseFloat(given[phase.Name], 64); err == nil {
			loop.PlantedMS[phase.Name] = ms
		} else if given[phase.Name] == "" {
			loop.Null = append(loop.Null, phase.Name)
		}
	}
	return loop
}

// PhaseMS gives a phase's time in each step that has it. Few steps save, so only those have a checkpoint.
func (l Loop) PhaseMS(name string) (times []float64) {
	for _, step := range l.Steps {
		for _, phase := range step.Phases() {
			if phase.Name == name && phase.NS != nil && (*phase.NS > 0 || name != "checkpoint") {
				times = append(times, float64(*phase.NS)/1e6)
			}
		}
	}
	return times
}

// wantPlanted needs only lower bounds. A sleep is never short and the phases add up to the step, so time that went
// to the wrong phase leaves another one short.
func (l Loop) wantPlanted(t testing.TB) {
	t.Helper()
	// The ends of an evaluation are told by their timing, so a delay can move each by a row. A loop has two.
	slack := map[string]int{trace.Eval: 4}[l.Kind]
	if n := len(l.Steps); n < l.Count-slack || n > l.Count+slack {
		t.Errorf("%s has %d %s rows, want %d", l.Name, n, l.Kind, l.Count)
	}
	for _, phase := range l.Null {
		if times := l.PhaseMS(phase); times != nil {
			t.Errorf("%s has %s of %.1f ms in its %s rows, want null", l.Name, phase, times, l.Kind)
		}
	}
	for phase, ms := range l.PlantedMS {
		times := l.PhaseMS(phase)
		// The save after an evaluation moves with its end.
		if times == nil && phase == "checkpoint" && strings.HasPrefix(l.Name, "with_") {
			continue
		}
		if times == nil || median.Of(times) < 0.95*ms {
			t.Errorf("%s has %s of %.1f ms in its %s rows, want at least %v", l.Name, phase, times, l.Kind, ms)
		}
	}
}
