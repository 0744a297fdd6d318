package steps

import (
	"math"
	"sort"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// This file gives steps and spans the GPU samples that lie wholly within them.

const (
	// maxGPUSamples is over an hour of each card's. A longer step gets no figures.
	maxGPUSamples = 4096
	// driverWindow is the most that NVML's busy and power figures look back.
	driverWindow = time.Second
	// shortestSample spares most rows the search.
	shortestSample = int64(100 * time.Millisecond)
)

// GPUSamples remembers the latest samples of each card. Its zero value is empty.
type GPUSamples struct {
	cards map[string]cardHistory
}

type cardHistory struct {
	samples []gpuSample
	// forgotten is the end of the newest sample that was dropped.
	forgotten int64
}

// gpuSample has Unix microseconds, and readings of no length for what was not measured.
type gpuSample struct {
	end      int64
	readings [3]gpuReading
}

type gpuReading struct{ length, value float32 }

// Attach remembers the samples in rows, then fills in its steps and spans.
// cardsOf gives the UUIDs of a process's cards.
func (s *GPUSamples) Attach(rows trace.Rows, cardsOf func(pid int32) []string) {
	for i := range rows.GPU {
		s.add(&rows.GPU[i])
	}
	if s.cards == nil {
		return
	}
	for i := range rows.Steps {
		if step := &rows.Steps[i]; step.DurationNS >= shortestSample {
			step.GPUUse = s.within(cardsOf(step.PID), step.Start.UnixMicro(), step.DurationNS)
		}
	}
	for i := range rows.Spans {
		// A sum is no stretch of time.
		if span := &rows.Spans[i]; span.DurationNS >= shortestSample && span.Count == nil {
			span.GPUUse = s.within(cardsOf(span.PID), span.Start.UnixMicro(), span.DurationNS)
		}
	}
}

func (s *GPUSamples) add(row *trace.GPU) {
	if s.cards == nil {
		s.cards = map[string]cardHistory{}
	}
	h, work := s.cards[row.UUID], time.Duration(ptr.Deref(row.WorkIntervalNS, row.IntervalNS))
	h.samples = append(h.samples, gpuSample{row.Time.UnixMicro(), [...]gpuReading{
		gpuReadingOf(row.BusyPct, driverWindow), gpuReadingOf(row.SMActivePct, work), gpuReadingOf(row.PowerW, driverWindow),
	}})
	if len(h.samples) > maxGPUSamples {
		h.forgotten, h.samples = h.samples[0].end, h.samples[1:]
	}
	s.cards[row.UUID] = h
}

func gpuReadingOf(value *float64, length time.Duration) gpuReading {
	if value == nil {
		return gpuReading{}
	}
	return gpuReading{float32(length.Microseconds()), float32(*value)}
}

func (s *GPUSamples) within(uuids []string, from, ns int64) trace.GPUUse {
	var sums, weights [len(gpuSample{}.readings)]float64
	for _, uuid := range uuids {
		h, known := s.cards[uuid]
		if !known || h.forgotten > from {
			return trace.GPUUse{}
		}
		first := sort.Search(len(h.samples), func(i int) bool { return h.samples[i].end > from })
		for i := first; i < len(h.samples) && h.samples[i].end <= from+ns/1000; i++ {
			for f, r := range h.samples[i].readings {
				if r.length > 0 && h.samples[i].end-int64(r.length) >= from {
					sums[f] += float64(r.value) * float64(r.length)
					weights[f] += float64(r.length)
				}
			}
		}
	}
	mean := func(f int) *float64 {
		if weights[f] == 0 {
			return nil
		}
		return new(math.Round(sums[f]/weights[f]*100) / 100)
	}
	return trace.GPUUse{GPUBusyPct: mean(0), GPUSMActivePct: mean(1), GPUPowerW: mean(2)}
}
