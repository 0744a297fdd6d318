package explore

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// A saved page has at most so many points, and so many steps of single processes.
const maxPoints, maxTimed = 1 << 15, 1 << 16

// maxLaunches is how many a saved page has, from the last back.
const maxLaunches = 8

// Pack gives as much of the run as fits in maxBytes, in a line for each of its Launches. A line is
// JSON in gzip in base64, or is empty if there is no room for it.
func Pack(r *model.Report, maxBytes int) string {
	launches := Launches(r)
	if len(launches) < 2 {
		return packLaunch(r, maxBytes)
	}
	lines, packed := make([]string, len(launches)), min(len(launches), maxLaunches)
	for i := len(launches) - packed; i < len(launches); i++ {
		lines[i] = packLaunch(launches[i].Of(r), (maxBytes-len(lines))/packed)
	}
	return strings.Join(lines, "\n")
}

func packLaunch(r *model.Report, maxBytes int) string {
	// A report on some steps alone may begin far from 0.
	var first int64
	if r.Part != nil && len(r.Steps.History) > 0 {
		first = max(r.Steps.History[0].From-r.Steps.Warmup, 0)
	}
	const leastPoints, shrink = 256, 4
	for points, timed := maxPoints, maxTimed; points >= leastPoints; points, timed = points/shrink, timed/shrink {
		d := Range(context.Background(), r, first, math.MaxInt64, points)
		d.addSteps(context.Background(), r, d.choose(r, timed/max(len(r.Ranks), 1)))
		if packed := pack(d); len(packed) <= maxBytes {
			return packed
		}
	}
	return ""
}

func pack(d *Data) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_ = json.NewEncoder(writer).Encode(d) // It has only integers, finite means and strings.
	_ = writer.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

// choose gives every step if there is room. Otherwise it gives those that a reader would open: the
// captured ones, the slowest of the run, and the slowest in each part of it.
func (d *Data) choose(r *model.Report, room int) (steps []int64) {
	if len(d.Points) == 0 {
		return nil
	}
	if first, last := d.seen[0], d.seen[1]; last-first < int64(room) {
		return lo.RangeFrom(first, int(last-first+1))
	}
	steps = Captured(r)
	steps = steps[:min(len(steps), room/4)]
	half := max((room-len(steps))/2, 1)
	slowestFirst := slices.SortedStableFunc(slices.Values(d.Points), func(a, b Point) int { return cmp.Compare(b.Max, a.Max) })
	// The parts are as wide as the chart's own, or nest in them.
	width := d.Width
	for (d.Points[len(d.Points)-1].First-d.Origin)/width >= int64(half) && width < math.MaxInt64/2 {
		width *= 2
	}
	hasOne := map[int64]bool{}
	for i, p := range slowestFirst {
		if part := (p.First - d.Origin) / width; i < half || !hasOne[part] {
			hasOne[part], steps = true, append(steps, p.Step)
		}
	}
	// The whole run's chart leaves out warm-up, so its slowest steps may be others.
	for _, period := range r.Steps.History[:min(len(r.Steps.History), half)] {
		steps = append(steps, period.Slowest.Step)
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

// Captured lists the steps for which PyTorch's profiler ran, in order, up to a limit.
func Captured(r *model.Report) (steps []int64) {
	const most = 100
	for _, c := range r.Captures {
		steps = append(steps, lo.RangeFrom(c.FirstStep, int(min(max(c.Steps, 0), most)))...)
	}
	slices.Sort(steps)
	steps = slices.Compact(steps)
	return steps[:min(len(steps), most)]
}
