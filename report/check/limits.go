package check

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	encodings "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const maxLimitsBytes = 1 << 20

// limit is as it was typed, since only a run can say what its figure's name means.
type limit struct {
	figure, value string
	// bound is one of <, <=, > and >=.
	bound string
	// origin is the flag or the line, for a message.
	origin string
}

type rules struct {
	limits    []limit
	tolerance string
}

var (
	comparison = regexp.MustCompile(`^(.+?)\s*(<=|>=|=<|=>|≤|≥|<|>|=|:\s)\s*([^<>=]*)$`)
	keyword    = regexp.MustCompile(`(?i)^(?:--)?(max|min)[\s:=]+(.*)$`)
	tolerance  = regexp.MustCompile(`(?i)^(?:--)?tolerance[\s:=]+(.*)$`)
	comment    = regexp.MustCompile(`(^|\s)#.*`)
	lineEnd    = regexp.MustCompile(`\r\n|\r|\n`)
	bounds     = map[string]string{
		"<":   "<",
		"<=":  "<=",
		"=<":  "<=",
		"≤":   "<=",
		"max": "<=",
		">":   ">",
		">=":  ">=",
		"=>":  ">=",
		"≥":   ">=",
		"min": ">=",
	}
)

// add takes "step.p99 <= 250ms" or, where side is max or min, "step.p99=250ms".
func (r *rules) add(origin, side, text string) error {
	match := comparison.FindStringSubmatch(tidy(text))
	if match == nil || match[3] == "" || cmp.Or(bounds[match[2]], bounds[side]) == "" {
		example := map[string]string{"": "step.p99 <= 250ms, or gpu.sm_active >= 40%", "max": "step.p99=250ms", "min": "gpu.sm_active=40%"}[side]
		return fmt.Errorf("%s: %q is no limit; write it like %s", origin, text, example)
	}
	bound := cmp.Or(bounds[match[2]], bounds[side])
	if side != "" && bound[0] != bounds[side][0] {
		return fmt.Errorf("%s: %q is no %s; write it with =", origin, text, side)
	}
	r.limits = append(r.limits, limit{figure: tidy(match[1]), value: tidy(match[3]), bound: bound, origin: origin})
	return nil
}

// tidy drops the quotes and odd spaces that copying brings along.
func tidy(text string) string {
	return strings.Trim(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		} else if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, text), ` "'“”‘’`)
}

func (r *rules) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w; correct the path after --limits", err)
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxLimitsBytes+1))
	if err != nil {
		return fmt.Errorf("%w; give --limits a text file", err)
	}
	text, _, err := transform.String(encodings.BOMOverride(encodings.UTF8.NewDecoder()), string(data))
	if err != nil || len(data) > maxLimitsBytes || strings.ContainsRune(text, 0) {
		return fmt.Errorf("%s is not text of under 1 MiB; save it as UTF-8", path)
	}
	if err = r.read(path, text); err == nil && len(r.limits) == 0 && r.tolerance == "" {
		return fmt.Errorf("%s has no limit in it; write one on each line, like step.p99 <= 250ms", path)
	}
	return err
}

func (r *rules) read(path, text string) error {
	for i, line := range lineEnd.Split(text, -1) {
		line, side := strings.TrimSpace(comment.ReplaceAllString(tidy(line), "")), ""
		if match := tolerance.FindStringSubmatch(line); match != nil {
			if r.tolerance = tidy(match[1]); r.tolerance == "" {
				return fmt.Errorf("%s:%d: the tolerance has no value; write it like tolerance = 5%%", path, i+1)
			}
			continue
		}
		if match := keyword.FindStringSubmatch(line); match != nil {
			side, line = strings.ToLower(match[1]), match[2]
		}
		if line == "" && side == "" {
			continue
		}
		if err := r.add(fmt.Sprintf("%s:%d", path, i+1), side, line); err != nil {
			return err
		}
	}
	return nil
}

// hold checks a limit on a run: on each of its cards or nodes, if the figure is theirs.
func (l limit) hold(r *model.Report, all compare.Figures) (result, error) {
	figure := all.Find(l.figure)
	if figure == nil {
		return result{}, fmt.Errorf("%s: there is no figure %q; did you mean %s? `gpuprof check --list DIR` shows them all",
			l.origin, l.figure, all.Nearest(l.figure))
	}
	bound, err := figure.Unit.Parse(l.value, strings.HasSuffix(strings.ToLower(l.figure), "_"+string(figure.Unit)))
	if err != nil {
		return result{}, fmt.Errorf("%s: for %s, %w", l.origin, figure.Name, err)
	}
	held := result{Name: fmt.Sprintf("%s %s %s", figure.Name, l.bound, figure.Unit.Format(bound)), Figure: figure.Name, Limit: &bound}
	var worst, missing *compare.Value
	for i, value := range figure.Values {
		if value.Number == nil {
			missing = &figure.Values[i]
		} else if worst == nil || (*value.Number > *worst.Number) == (l.bound[0] == '<') {
			worst = &figure.Values[i]
		}
	}
	switch {
	case worst != nil && !l.allows(*worst.Number, bound):
		held.Verdict = fail
	case worst == nil || missing != nil:
		held.Verdict, held.Detail = cannotTell, whyUnmeasured(r, all, figure, missing)
		return held, nil
	}
	held.Value = worst.Number
	held.Detail = "It is " + figure.Unit.Format(*worst.Number) + forWhom(worst, len(figure.Values)) + "."
	if low, high := figure.Low**worst.Number, figure.High*max(*worst.Number, 1); figure.Estimated {
		held.Detail += " That is estimated from samples."
		if l.allows(low, bound) != l.allows(high, bound) {
			held.Verdict = cannotTell
			held.Detail += " The limit is within its 95% interval: run for longer, or with --budget 100%."
		}
	}
	if _, last, _ := strings.Cut(figure.Name, "."); last == "p99" && r.Steps.Tail != nil && !r.Steps.Tail.EnoughSteps {
		held.Detail += fmt.Sprintf(" With %d steps, that is just the slowest.", r.Steps.Steady)
	}
	return held, nil
}

func (l limit) allows(value, bound float64) bool {
	return map[string]bool{"<": value < bound, "<=": value <= bound, ">": value > bound, ">=": value >= bound}[l.bound]
}

func forWhom(value *compare.Value, among int) string {
	if value == nil || among < 2 {
		return ""
	}
	return " for " + value.Of
}

func isDevicePhase(name string) bool {
	phase, isOnDevice := strings.CutPrefix(name, trace.DevicePrefix)
	return isOnDevice && slices.Contains(model.PhaseNames, phase)
}

func whyUnmeasured(r *model.Report, all compare.Figures, figure *compare.Figure, missing *compare.Value) string {
	why := "It was not measured" + forWhom(missing, len(figure.Values))
	switch group, _, _ := strings.Cut(figure.Name, "."); {
	case figure.Name == "tokens_per_s" && r.Throughput.TokensPerStep == nil:
		return why + ": give --tokens-per-step."
	case (figure.Name == "mfu" || figure.Name == "flops_per_s") && r.Throughput.FLOPsPerStep == nil:
		return why + ": give --flops-per-step."
	case figure.Name == "mfu" && r.Throughput.FLOPsPerS != nil:
		gap := r.Unmeasured[len(r.Unmeasured)-1]
		return fmt.Sprintf("%s, since %s: %s.", why, gap.Why, gap.Remedy)
	case isDevicePhase(group) && !r.Steps.IsOnDevice():
		return why + ", since the run is not on the GPU's clock: record it with `gpuprof run`, and --device-timing on."
	case group == "memory":
		return why + ": it needs the Python hook, in JAX or in PyTorch with its usual CUDA allocator."
	case figure.Name == "findings":
		return why + ", since the run has too few steps to judge."
	case group == "metric" && slices.Contains(all, figure):
		return "It was NaN or infinite."
	case !slices.Contains(all, figure) && strings.HasPrefix(all.Nearest(figure.Name), strings.ToLower(group)+"."):
		return why + ", or never occurred. The nearest that did is " + all.Nearest(figure.Name) + "."
	}
	return why + ", or never occurred; `gpuprof report` lists what could not be measured."
}
