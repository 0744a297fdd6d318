package compare

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Figure is a number of the run, or of each of its cards, nodes or ports.
type Figure struct {
	Name string
	Unit Unit
	// Values is empty if there is nothing of the kind.
	Values []Value
	// An Estimated figure lies between Low and High times its value.
	Estimated bool
	Low, High float64
	// key is the name with its unit left on.
	key string
}

// Value is nil where it was not measured. Of says whose it is, where there may be several.
type Value struct {
	Of     string
	Number *float64
}

// Figures gives every number of a report a short name and a unit, from its JSON key and in that order.
type Figures []*Figure

// named are the groups whose middle part comes from the job.
var named = map[string]any{
	"call": (*model.Call)(nil), "metric": (*model.Metric)(nil),
	"span": (*model.Span)(nil), "device_span": (*model.Distribution)(nil),
}

// scaledUp are the keys of a call that sampling makes estimates.
var scaledUp = []string{"count", "failures", "bytes", "total_ns", "per_step", "step_ns"}

// FiguresOf lists the figures of a report, measured or not.
func FiguresOf(r *model.Report) (c Figures) {
	c.addSteps(&r.Steps)
	c.add("", "", &r.Throughput)
	addEach(&c, "gpu.", r.GPUs, cardName)
	c.put("gpu.", "throttled_pct", throttling(r.GPUs)...)
	c.addMemory(r)
	addEach(&c, "host.", r.Hosts, func(h model.Host) string { return h.Host })
	addEach(&c, "port.", r.Ports, func(p model.Port) string { return fmt.Sprintf("%s/%d on %s", p.Device, p.Port, p.Host) })
	addEach(&c, "device_memory.", r.DeviceMemory, func(m model.DeviceMemory) string { return fmt.Sprintf("pid %d on %s", m.PID, m.Host) })
	c.addDevice(r)
	c.add("time.", "", r.Time)
	for _, name := range model.Uses {
		var use *model.Use
		if r.Time != nil && len(r.Time.Uses) > 1 {
			use = new(r.Time.Uses[name])
		}
		c.add("time."+name+".", "", use)
	}
	c.add("job.", "", r.Job.Exit)
	c.add("overhead.", "", &r.Overhead)
	findings := c.put("", "findings", Value{Number: new(float64(len(r.Findings)))})
	if len(r.Findings) == 0 && r.Steps.Steady < model.LeastStepsForFindings {
		findings.Values = nil
	}
	for i, call := range r.Calls {
		for _, figure := range c.add("call."+call.API+".", "", &r.Calls[i]) {
			if call.Estimated && slices.Contains(scaledUp, strings.TrimPrefix(figure.key, "call."+call.API+".")) {
				figure.Estimated, figure.Low, figure.High = true, 0, math.Inf(1)
				if call.CountLow != nil && call.CountHigh != nil && call.Count > 0 {
					figure.Low = float64(*call.CountLow) / float64(call.Count)
					figure.High = float64(*call.CountHigh) / float64(call.Count)
				}
			}
		}
	}
	for i, span := range r.Spans {
		c.add("span."+span.Name+".", "", &r.Spans[i])
		if span.DeviceDuration != nil {
			c.add("device_span."+span.Name+".", "", span.DeviceDuration)
		}
	}
	for _, metric := range r.Metrics {
		// A NaN lies within no limit.
		if metric.NotFinite > 0 {
			metric.Min, metric.Max = nil, nil
		}
		c.add("metric."+metric.Name+".", "", &metric)
	}
	return c
}

// throttling is each card's commonest reason.
func throttling(cards []model.GPU) (values []Value) {
	for _, g := range cards {
		value := Value{Of: cardName(g)}
		if g.Throttled != nil {
			value.Number = new(0.0)
		}
		for _, reason := range g.Throttled {
			value.Number = stats.Larger(value.Number, &reason.Pct)
		}
		values = append(values, value)
	}
	return values
}

func cardName(g model.GPU) string { return g.UUID + " on " + g.Host }

// put adds a figure under a JSON key, and returns it.
func (c *Figures) put(prefix, key string, values ...Value) *Figure {
	short, unit := unitOf(key)
	*c = append(*c, &Figure{Name: prefix + short, Unit: unit, key: prefix + key, Values: values})
	return (*c)[len(*c)-1]
}

func addEach[T any](c *Figures, prefix string, items []T, of func(T) string) {
	group := valueless(prefix, (*T)(nil))
	*c = append(*c, group...)
	for i := range items {
		one := new(Figures).add(prefix, of(items[i]), &items[i])
		for n, figure := range group {
			figure.Values = append(figure.Values, one[n].Values...)
		}
	}
}

// valueless has the figures of the type of struct that pointer points to, with no values.
func valueless(prefix string, pointer any) (c Figures) {
	for _, figure := range c.add(prefix, "", pointer) {
		figure.Values = nil
	}
	return c
}

// add takes the numbers of the struct that pointer points to, which may be nil. It gives those that it added.
func (c *Figures) add(prefix, of string, pointer any) Figures {
	value, first := reflect.ValueOf(pointer), len(*c)
	for _, field := range reflect.VisibleFields(value.Type().Elem()) {
		key, kind := field.Tag.Get("json"), field.Type
		if kind.Kind() == reflect.Pointer {
			kind = kind.Elem()
		}
		if zero := reflect.Zero(kind); !zero.CanInt() && !zero.CanFloat() || key == "pid" || key == "port" {
			continue
		}
		// A release listed a field that is not in the JSON, and its name must stay. No other may take it.
		if key == "-" && slices.ContainsFunc((*c)[first:], func(f *Figure) bool { return f.key == prefix+key }) {
			continue
		}
		figure := c.put(prefix, key, Value{Of: of})
		if slices.ContainsFunc((*c)[first:len(*c)-1], func(f *Figure) bool { return f.Name == figure.Name }) {
			figure.Name = figure.key
		}
		if !value.IsNil() {
			if number := reflect.Indirect(value.Elem().FieldByIndex(field.Index)); number.IsValid() {
				figure.Values[0].Number = new(number.Convert(reflect.TypeFor[float64]()).Float())
			}
		}
	}
	return (*c)[first:]
}

var (
	// People also write the JSON's own paths.
	plural    = regexp.MustCompile(`^(step|gpu|host|port|call|span|metric|capture)s\.`)
	longPath  = regexp.MustCompile(`^(?:(?:step\.)?phases?\.|throughput\.|step\.((?:` + strings.Join(model.PhaseNames, "|") + `|eval)\.))`)
	shortcuts = strings.NewReplacer(
		"step.duration.", "step.",
		"step.host_duration.", "host_step.",
		"step.device_phases.", "device_",
		"step.readings.", "step.",
		"eval.duration.", "eval.",
		"eval.device_duration.", "device_eval.",
		"time.uses.", "time.",
		"-", "_",
	)
)

func normal(name string) string {
	name = plural.ReplaceAllString(strings.ToLower(name), "$1.")
	return shortcuts.Replace(longPath.ReplaceAllString(name, "$1"))
}

// Find gives the figure of that name in any letter case, or else nil. A call, span or
// metric that the run does not have is a figure with no values.
func (c Figures) Find(name string) *Figure {
	wanted := normal(name)
	isWanted := func(f *Figure) bool { return normal(f.Name) == wanted || normal(f.key) == wanted }
	return lo.FindOrElse(slices.Concat(c, absentGroup(name)), nil, isWanted)
}

// absentGroup has the figures that a call, span or metric of that name would have.
func absentGroup(name string) Figures {
	group, _, _ := strings.Cut(normal(name), ".")
	if last := strings.LastIndexByte(name, '.'); named[group] != nil && last > strings.IndexByte(name, '.') {
		return valueless(name[:last+1], named[group])
	}
	return nil
}

// Nearest is the name that is the fewest keystrokes away.
func (c Figures) Nearest(name string) string {
	wanted := normal(name)
	distance := func(f *Figure) int {
		if _, last, _ := strings.Cut(normal(f.Name), "."); last == wanted {
			return 1
		}
		return min(levenshtein.ComputeDistance(wanted, normal(f.Name)), levenshtein.ComputeDistance(wanted, normal(f.key)))
	}
	if c.Find(name) == nil {
		c = slices.Concat(c, absentGroup(name))
	}
	// Of equals the later is taken, so p98 is p99.
	return lo.MinBy(c, func(a, b *Figure) bool { return distance(a) <= distance(b) }).Name
}

// devicePhase leaves out the card's use, which is sampled by the host's phases.
type devicePhase struct {
	model.Distribution
	SharePct float64 `json:"share_pct"`
}

func (c *Figures) addSteps(s *model.Steps) {
	c.add("step.", "", s.Duration)
	c.add("step.", "", s)
	c.addReadings(s.Readings)
	for _, name := range model.PhaseNames {
		var phase *devicePhase
		if p := s.DevicePhases[name]; p != nil {
			phase = &devicePhase{p.Distribution, p.SharePct}
		}
		c.add(trace.DevicePrefix+name+".", "", phase)
	}
	c.add("host_step.", "", s.HostDuration)
	for _, name := range model.PhaseNames {
		c.add(name+".", "", s.Phases[name])
	}
	c.add("eval.", "", s.Eval.Duration)
	c.add("eval.", "", &s.Eval)
	c.add("device_eval.", "", s.Eval.DeviceDuration)
}

// addReadings has the unit in the middle of each key, as in step.gpu_lag_ns.mean.
func (c *Figures) addReadings(readings map[string]*model.Reading) {
	for column := range new(trace.Readings).EachReading() {
		short, unit := unitOf(column)
		for _, figure := range c.add("step."+column+".", "", readings[column]) {
			figure.Name, figure.Unit = "step."+short+figure.Name[len("step."+column):], unit
		}
	}
}

// addMemory has the worst of each figure, which is unknown if some rank's allocator was not read.
func (c *Figures) addMemory(r *model.Report) {
	figures := c.add("memory.", "", r.Memory)
	for _, rank := range r.Ranks {
		if r.Memory != nil && rank.Memory == nil {
			for _, figure := range figures {
				figure.Values = append(figure.Values, Value{Of: rank.Name()})
			}
			return
		}
	}
}

// ReadingNames lists the figures that come from trace.Readings.
func ReadingNames() []string {
	var c Figures
	c.addReadings(nil)
	return lo.Map(c, func(f *Figure, _ int) string { return f.Name })
}

// addDevice also has shares, and times in one step. The report's own times are totals over the captured steps.
func (c *Figures) addDevice(r *model.Report) {
	totals := c.add("device.", "", r.Device)
	derived := func(key string, from func(total int64) float64) (v Value) {
		if total := totals.Find("device." + key).Values[0].Number; total != nil {
			v.Number = new(from(int64(*total)))
		}
		return v
	}
	for _, part := range []string{"compute", "exposed_comm", "exposed_copy", "idle"} {
		pct := derived(part, func(ns int64) float64 { return 100 * r.Device.Share(ns) })
		share := c.put("device.", part+"_pct", pct)
		// A time and a share would have the same short name.
		share.Name = share.key
	}
	const inAStep = "span_ns compute_ns exposed_comm_ns exposed_copy_ns idle_ns comm_ns kernel_count"
	for key := range strings.FieldsSeq(inAStep) {
		c.put("device.step.", key, derived(key, func(total int64) float64 { return r.Device.PerStep(total) }))
	}
	addEach(c, "capture.", r.Captures, func(one model.Capture) string { return fmt.Sprint("the capture at step ", one.FirstStep) })
}
