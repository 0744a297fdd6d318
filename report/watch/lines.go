package watch

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/gpus"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	lineEvery, staleLineEvery = time.Second, 10 * time.Second
	// A run whose recorders have all been quiet for givenUpAfter is not going to end.
	givenUpAfter = time.Minute
	maxLine      = 500
)

func printLines(ctx context.Context, follower *follow.Follower, out io.Writer) (err error) {
	say := func(line string) {
		if err == nil {
			_, err = fmt.Fprintln(out, time.Now().Format(time.TimeOnly), document.Clip(line, maxLine))
		}
	}
	var last *follow.View
	var next time.Time
	told := map[string]bool{}
	for v := follower.Poll(); err == nil && ctx.Err() == nil; v = follower.Poll() {
		for _, f := range v.Findings {
			if id := f.ID + units.Or(f.Rank, units.Plain); !told[id] {
				told[id] = true
				say("finding " + f.ID + ": " + f.Summary + " " + f.Advice)
			}
		}
		over := v.State == follow.Finished ||
			v.State == follow.Stale && !slices.ContainsFunc(v.Open, func(r follow.Recorder) bool { return r.Age < givenUpAfter })
		if over || last == nil || v.State != last.State || v != last && time.Now().After(next) {
			say(plainLine(v))
			last, next = v, time.Now().Add(lo.Ternary(v.State == follow.Stale, staleLineEvery, lineEvery-follow.Every))
		}
		if over {
			break
		}
		time.Sleep(follow.Every)
	}
	return err
}

func plainLine(v *follow.View) string {
	parts := append([]string{status(v)}, progress(v)...)
	if d := v.Steps.Duration; d != nil && !v.Steps.FirstStepsOnly {
		parts = append(parts, "p50 "+units.Duration(d.P50NS), "p99 "+units.Duration(d.P99NS))
	}
	if data := v.Steps.DevicePhases["data"]; data != nil {
		parts = append(parts, "device_data "+units.Percent(data.SharePct))
	}
	if v.Steps.IsOnDevice() && !v.Steps.FirstStepsOnly {
		parts = append(parts, "host_p50 "+units.Duration(v.Steps.HostDuration.P50NS))
	}
	if data := v.Steps.Phases["data"]; data != nil {
		parts = append(parts, "data "+units.Percent(data.SharePct))
	}
	if gauges := v.Gauges(); gauges != nil {
		parts = append(parts,
			"work "+units.Or(stats.MeanOf(gauges, func(g gpus.Gauge) *float64 { return g.SMActivePct }), units.Percent),
			"busy "+units.Or(stats.MeanOf(gauges, func(g gpus.Gauge) *float64 { return g.BusyPct }), units.Percent))
	}
	if m := v.Memory; m.HasPeak() {
		parts = append(parts, "memory "+units.Or(m.AllocatedBytes, units.Size),
			"peak "+units.Size(*m.PeakAllocatedBytes), "headroom "+units.Or(m.HeadroomBytes, units.Size))
	}
	return strings.TrimSpace(strings.Join(append(parts, v.Caution()), "  "))
}

func status(v *follow.View) string {
	said := strings.ToUpper(string(v.State))
	if v.State == follow.Stale && len(v.Open) > 0 {
		said += " " + follow.Age(v.Open[0].Age)
	}
	if exit := v.Job.Exit; v.State == follow.Finished && exit != nil && exit.Signal != nil {
		said += " by " + *exit.Signal
	} else if v.State == follow.Finished && exit != nil && exit.Code != nil && *exit.Code != 0 {
		said += fmt.Sprint(" exit ", *exit.Code)
	}
	return lo.Ternary(v.Simulated, "SIMULATED ", "") + said
}

// progress starts with the count.
func progress(v *follow.View) []string {
	parts := []string{"step " + units.Count(v.Done())}
	if v.Steps.Count == 0 && v.Steps.Eval.Total > 0 {
		parts[0] = "batch " + units.Count(v.Steps.Eval.Total)
	} else if total := v.Job.TotalSteps; total != nil && *total > 0 {
		parts[0] += fmt.Sprintf("/%s (%d%%)", units.Count(*total), 100*v.Done() / *total)
	}
	if d := v.Shown().Steps.Duration; d != nil && d.MeanNS > 0 && !v.Shown().Steps.FirstStepsOnly {
		parts = append(parts, units.ThreeDigits(1e9/float64(d.MeanNS))+" steps/s")
	}
	if left := v.Left(); left != nil {
		parts = append(parts, follow.Age(time.Duration(*left))+" left")
	}
	if loss := v.Loss(); loss != "" {
		parts = append(parts, "loss "+loss)
	}
	return parts
}
