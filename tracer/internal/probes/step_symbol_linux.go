package probes

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/symbols"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxStepsPerSecond is far above any training loop. Step marks are never sampled,
// so without it a function such as malloc would bring the job to a crawl.
const maxStepsPerSecond = 5000

// stepSymbol is a native function whose every call ends a step. Its zero value is none.
// The first call only starts a step, unless other marks came first, so N calls give N-1 steps.
type stepSymbol struct{ library, function string }

// parseStepSymbol reads the value of --step-symbol, which may be empty.
func parseStepSymbol(text string) (stepSymbol, error) {
	library, function, _ := strings.Cut(text, ":")
	if text != "" && (library == "" || function == "" || strings.ContainsAny(function, ":( ")) {
		return stepSymbol{}, fmt.Errorf(
			"cannot use --step-symbol %q; give LIBRARY:FUNCTION, with the function's name as nm prints it, not demangled",
			text)
	}
	return stepSymbol{filepath.Base(library), function}, nil
}

// isIn lets libfoo and libfoo.so stand for libfoo.so.1.2.
func (s stepSymbol) isIn(path string) bool {
	name := filepath.Base(path)
	return s.function != "" && (name == s.library || strings.HasPrefix(name, s.library+"."))
}

const stepSymbolID = "step_symbol"

func (s stepSymbol) missed(why string) trace.Unmeasured {
	return trace.Unmeasured{
		ID: stepSymbolID, What: "steps by --step-symbol", Why: why,
		Remedy: "name a function that nm lists in a file that the job maps, and that runs once a step",
	}
}

func (l *library) findStep(file *symbols.File, step stepSymbol) error {
	found, err := file.Named(step.function)
	if len(found) == 0 {
		return cmp.Or(err, errors.New("it has no function "+step.function))
	}
	for _, f := range found {
		site := at(f.Entry(), bpf.Site{Role: bpf.StepOnly, EndsStep: true})
		switch i := slices.IndexFunc(l.sites, func(other bpf.Site) bool { return other.Offset == site.Offset }); {
		case i < 0:
			l.sites = append(l.sites, site)
		case l.sites[i].Samplable:
			return fmt.Errorf("%s is probed only in sampling windows", step.function)
		default:
			l.sites[i].EndsStep = true
		}
	}
	return nil
}

// stepRate counts a program's steps in the current second.
type stepRate struct {
	since, count int64
	tooHigh      bool
}

// admitStep takes the probe off a function that is too hot to be a step.
func (s *Source) admitStep(g *program, now int64) bool {
	rate := &g.stepRate
	if now-rate.since > int64(time.Second) {
		rate.since, rate.count = now, 0
	}
	rate.count++
	if rate.count > maxStepsPerSecond && !rate.tooHigh {
		rate.tooHigh = true
		const why = "%s ran over %d times a second, so its probe was taken off"
		s.problem(s.stepSymbol.missed(fmt.Sprintf(why, s.stepSymbol.function, maxStepsPerSecond)))
		for _, l := range g.loaded {
			l.placed = l.placed && !l.hasStep
		}
		bpf.Wake(s.job.Wake)
	}
	return !rate.tooHigh
}
