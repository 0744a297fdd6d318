package catalog

import (
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// devicePhase leaves out the card's use, which is sampled by the host's phases.
type devicePhase struct {
	model.Distribution
	SharePct float64 `json:"share_pct"`
}

func (c *Catalog) addSteps(s *model.Steps) {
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
func (c *Catalog) addReadings(readings map[string]*model.Reading) {
	for column := range new(trace.Readings).EachReading() {
		short, unit := unitOf(column)
		first := len(*c)
		c.add("step."+column+".", "", readings[column])
		for _, figure := range (*c)[first:] {
			figure.Name, figure.Unit = "step."+short+figure.Name[len("step."+column):], unit
		}
	}
}

// ReadingNames lists the figures that come from trace.Readings.
func ReadingNames() (names []string) {
	var c Catalog
	c.addReadings(nil)
	for _, figure := range c {
		names = append(names, figure.Name)
	}
	return names
}
