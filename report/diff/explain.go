package diff

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A change in the mean step of less than leastChange has no explanation worth giving.
const leastChange, explainingShare, leastCardChangePct = 0.03, 0.25, 5

// p99 is mentioned if it moved by tailChange more than the median.
const tailChange = 0.25

// cardCauses are in the order in which one causes the next.
var cardCauses = []string{"gpu.sm_clock", "gpu.busy", "gpu.sm_active"}

func (c *comparison) explain(base, run *model.Report) {
	was, is := base.Steps.Duration, run.Steps.Duration
	if was == nil || is == nil || was.P50NS <= 0 {
		c.Summary = "Step times cannot be compared, since a run has no training steps."
		return
	}
	c.Summary = "The median step"
	if base.Steps.IsOnDevice() {
		c.Summary = "On the GPU's clock, the median step"
	}
	c.Summary += fmt.Sprintf(" went from %s to %s (%s)",
		units.Duration(was.P50NS), units.Duration(is.P50NS), units.Change(float64(is.P50NS)/float64(was.P50NS)))
	change, known := noise(base, run)
	withinNoise := known && change.Low <= 1 && 1 <= change.High
	switch {
	case !known:
		c.Summary += ", with too few steps to say how much of that is noise."
	case withinNoise:
		c.Summary += ", which is within the noise."
	default:
		c.Summary += fmt.Sprintf(", or %s to %s given the noise.", units.Change(change.Low), units.Change(change.High))
	}
	if c.explainWork(base, run) {
		return
	}
	if tail := float64(is.P99NS) / float64(
		max(was.P99NS, 1)); math.Abs(math.Log(tail*float64(was.P50NS)/float64(max(is.P50NS, 1)))) > tailChange {
		c.Summary += fmt.Sprintf(" p99 went from %s to %s.", units.Duration(was.P99NS), units.Duration(is.P99NS))
	}
	grew := float64(is.MeanNS - was.MeanNS)
	if math.Abs(grew) < max(leastChange, change.High-change.Ratio)*float64(was.MeanNS) {
		return
	}
	c.Summary += fmt.Sprintf(" The mean changed by %s", signed(grew))
	isOnHost := c.explainPhase(&base.Steps, &run.Steps, grew)
	c.Summary += "."
	if isOnHost {
		c.explainCode(grew)
	}
	c.explainCause(base, run, grew)
	// A call that only one run could see explains nothing.
	if call := largest(c.Calls, grew); call != nil && len(base.Calls) > 0 && len(run.Calls) > 0 {
		c.Explanation.Call = &call.Name
		c.Summary = c.Summary + fmt.Sprintf(" Time in %s changed by %s a step.", call.Name, signed(call.grew()))
	}
	if base.Device != nil && run.Device != nil {
		c.explainDevice(grew)
	}
	for _, name := range cardCauses {
		if at := slices.IndexFunc(c.GPUs, func(r row) bool {
			return r.Name == name && r.ChangePct != nil && math.Abs(*r.ChangePct) >= leastCardChangePct
		}); at >= 0 {
			r := c.GPUs[at]
			c.Explanation.GPU = &name
			c.Summary = c.Summary + fmt.Sprintf(" On the cards, %s went from %s to %s.",
				name, r.Unit.Format(*r.Base), r.Unit.Format(*r.Run))
			return
		}
	}
}

// explainPhase goes by the GPU's clock if both runs have phases on it. It reports whether the host's code may be the
// cause: where only the card's work grew, the line that grew with it is just the one that waits.
func (c *comparison) explainPhase(base, run *model.Steps, grew float64) (mayBeCode bool) {
	onHost := largest(c.Phases, grew)
	if base.DevicePhases == nil || run.DevicePhases == nil {
		if onHost != nil {
			c.Explanation.Phase = &onHost.Name
			c.Summary += fmt.Sprintf(", and %s by %s", onHost.Name, signed(onHost.grew()))
			if base.IsOnDevice() {
				c.Summary += " on the host"
			}
		}
		return true
	}
	phase := largest(c.DevicePhases, grew)
	if phase == nil {
		return false
	}
	name := strings.TrimPrefix(phase.Name, trace.DevicePrefix)
	c.Explanation.Phase = &name
	c.Summary += fmt.Sprintf(", and %s by %s", name, signed(phase.grew()))
	return slices.ContainsFunc(c.Phases, func(r row) bool { return r.Name == name && r.grew()/grew >= explainingShare })
}

// explainWork reports whether the steps differ in size, so that what else changed in them explains nothing.
func (c *comparison) explainWork(base, run *model.Report) bool {
	if like, unit := compare.ForLikeWork([]*model.Report{base, run}); unit != "" {
		c.Summary += fmt.Sprintf(" But steps differ in size, and the time for each %s changed by %s.",
			unit, units.Change(float64(like[1].Steps.Duration.P50NS)/float64(like[0].Steps.Duration.P50NS)))
		return true
	}
	at := slices.IndexFunc(c.Differences, func(d compare.Difference) bool { return d.What == compare.BatchSize && d.Decisive })
	if at >= 0 {
		c.Summary += fmt.Sprintf(" But the batch size went from %s to %s, so that cannot tell which run is faster."+
			" Record each with --tokens-per-step or --samples-per-step.", c.Differences[at].Base, c.Differences[at].Run)
	}
	return at >= 0
}

// largest is the row that moved furthest the way that the step did, if it accounts for much of that.
func largest(rows []row, stepGrew float64) *row {
	if len(rows) == 0 {
		return nil
	}
	most := slices.MaxFunc(rows, func(a, b row) int { return cmp.Compare(a.grew()/stepGrew, b.grew()/stepGrew) })
	if most.grew()/stepGrew < explainingShare {
		return nil
	}
	return &most
}

func signed(ns float64) string {
	if ns < 0 {
		return "-" + units.Duration(int64(-ns))
	}
	return "+" + units.Duration(int64(ns))
}

func (c *comparison) document() document.Document {
	d := new(document.Section)
	d.Headf("gpuprof diff: %s to %s", c.Base, c.Run)
	if c.Simulated {
		d.Sayf("SIMULATED: a run here was not measured.")
	}
	if !c.Complete {
		d.Sayf("A run is incomplete or damaged; `gpuprof report` says how.")
	}
	for _, damage := range c.Damaged {
		d.Itemf("%s", damage)
	}
	d.Sayf("%s", c.Summary)
	for _, f := range c.NewFindings {
		d.Itemf("New finding: %s", f.Summary)
	}
	return document.Document{d, c.ledgerSection(), c.figuresSection(), c.differencesSection()}
}

func (c *comparison) ledgerSection() *document.Section {
	d := new(document.Section)
	if shown := c.shownCauses(); shown != nil {
		table := d.Table("lrrrr", "A mean step", "base", "run", "change", "")
		for _, r := range shown {
			table.Add(r.cells(document.Indent + r.Name)...)
		}
	}
	return d
}

func (c *comparison) figuresSection() *document.Section {
	d := new(document.Section)
	table := d.Table("lrrrr", "", "base", "run", "change", "")
	table.MaxCell = 40
	add := func(label string, rows []row) {
		for _, r := range rows {
			table.Add(r.cells(fmt.Sprintf(label, r.Name))...)
		}
	}
	add("%s", c.Steps)
	add("  %s", c.DevicePhases)
	add("%s", c.HostSteps)
	add("  %s", c.Phases)
	add("%s", slices.DeleteFunc(slices.Clone(c.Readings), func(r row) bool {
		return ptr.Deref(r.Base, 0) == 0 && ptr.Deref(r.Run, 0) == 0
	}))
	add("%s", c.Memory)
	for _, f := range c.Functions {
		table.Add(f.cells(f.Name)...)
	}
	add("%s, a step", c.Calls)
	add("%s", c.Device)
	for _, kernel := range c.Kernels {
		table.Add(kernel.cells("  " + units.ShortKernel(kernel.Name, kernelWidth))...)
	}
	add("%s", slices.Concat(c.GPUs, c.Hosts))
	clocks := "Phases are means on the host."
	if len(c.HostSteps) > 0 {
		clocks = "Phases are means. step and device_ rows are on the GPU's clock, and the other phases on the host's."
	}
	d.Sayf("%s GPU and host figures are means over cards and nodes.", clocks)
	return d
}

func (c *comparison) differencesSection() *document.Section {
	d := new(document.Section)
	if len(c.Differences) == 0 {
		d.Sayf("The hardware, driver and command are the same, as is all else that both runs recorded.")
		return d
	}
	d.Sayf("What else differs:")
	for _, difference := range c.Differences {
		d.Itemf("%s: was %s; is %s", difference.What, difference.Base, difference.Run)
	}
	return d
}

func (r row) cells(label string) []string {
	cells := []string{label, "-", "-", "", ""}
	for i, value := range []*float64{r.Base, r.Run} {
		if value != nil {
			cells[1+i] = r.Unit.Format(*value)
		}
	}
	if r.ChangePct != nil {
		cells[3] = units.Change(1 + *r.ChangePct/100)
	}
	if r.Unit == compare.Nanoseconds && r.Base != nil && r.Run != nil && r.grew() != 0 {
		cells[4] = signed(r.grew())
	}
	return cells
}
