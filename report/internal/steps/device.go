package steps

// times is a step's length and phases on one clock. The phases are in the order of model.PhaseNames.
// Whatever is null is negative.
type times struct {
	DurationNS int64
	Phases     [phaseCount]int64
}

func (t *times) hasPhases() bool { return t.Phases[otherPhase] >= 0 }

// onDevice accumulates one process's steady steps on the GPU's clock.
type onDevice struct {
	Own    timing
	Phases phaseSplits
	Cells  cells
	// Finished is how many steady steps the GPU is known to have finished, timed or not.
	Finished int64
	// Sampled has the last two steps that had phases on that clock, the later last.
	Sampled [2]bothClocks
}

type bothClocks struct{ Host, Device times }

func (p *process) addOnDevice(s *step, pool *pool) {
	if s.isOnDevice() || s.Sync == synchronized {
		p.Device.Finished = p.Own.count()
	}
	if !s.isOnDevice() {
		return
	}
	d, slowed := &p.Device, slowedBySampling(s.Device.DurationNS, s.SamplingCostNS)
	d.Own.side(slowed).Add(s.Device.DurationNS)
	if s.Device.hasPhases() {
		d.Sampled = [2]bothClocks{d.Sampled[1], {s.times, s.Device}}
		pool.DevicePhases.add(&s.Device, slowed)
		d.Phases.add(&s.Device, slowed)
	}
	t := p.timed(s.Number, &stretch{
		Steps: 1, DurationNS: s.Device.DurationNS, Phases: d.phasesOf(s), AfterEval: s.EvalBefore != nil,
	})
	t.StartsEpoch, t.IsUnsampled = s.StartsEpoch, !s.Device.hasPhases()
	d.Cells.add(&t)
	logNS := t.logNS()
	d.Own.Serial.Add(logNS)
	pool.Device.add(&t, logNS, slowed)
}

// phasesOf gives the phases by which a slow step is explained. They are in no figure or chart.
//
// An unsampled step is taken to be like a recent sampled one, but for the phase that grew on the host.
func (d *onDevice) phasesOf(s *step) (phases [phaseCount]int64) {
	if s.Device.hasPhases() {
		return s.Device.Phases
	}
	// One of the two may itself have been slow.
	usual := &d.Sampled[1]
	if earlier := &d.Sampled[0]; earlier.Device.DurationNS > 0 && earlier.Device.DurationNS < usual.Device.DurationNS {
		usual = earlier
	}
	if usual.Device.DurationNS == 0 {
		return s.Phases
	}
	grown, grewNS := 0, int64(0)
	for i, ns := range &s.Phases {
		if grew := ns - max(usual.Host.Phases[i], 0); i != gpuWaitPhase && grew > grewNS {
			grown, grewNS = i, grew
		}
	}
	grewNS = min(grewNS, max(s.Device.DurationNS-usual.Device.DurationNS, 0))
	scale := float64(s.Device.DurationNS-grewNS) / float64(usual.Device.DurationNS)
	for i, ns := range &usual.Device.Phases {
		phases[i] = int64(scale * float64(max(ns, 0)))
	}
	phases[grown] += grewNS
	return phases
}
