package tally

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const ms = int64(time.Millisecond)

func newTally() *Tally {
	return &Tally{Epoch: time.Unix(0, 0), Unstepped: func(int32, bool) string { return trace.StartupPhase }}
}

func stack(names ...string) *trace.Frames {
	var frames trace.Frames
	for _, name := range names {
		frames = append(frames, trace.Frame{Function: name, File: "train.py", Line: 1})
	}
	return &frames
}

func timeline(number, start, middle, end int64) steps.Timeline {
	return steps.Timeline{
		PID: 1, Kind: trace.Train, Step: number, Start: start, End: end,
		Phases: []steps.PhaseEnd{{Name: "data", End: middle}, {Name: "forward", End: end}},
	}
}

// Each sample is in a function named after the phase that it truly is in.
func TestEverySampleIsCountedOnceInItsOwnPhaseWhicheverComesFirst(t *testing.T) {
	stacks := map[string]*trace.Frames{}
	for _, phase := range []string{"startup", "data", "forward", "outside"} {
		stacks[phase] = stack(phase)
	}
	rapid.Check(t, func(t *rapid.T) {
		type arrival struct {
			at   int64
			give func(*Tally)
		}
		var samples, rows []arrival
		stepLag, sampleLag := rapid.Int64Range(0, 6000).Draw(t, "step lag")*ms, rapid.Int64Range(0, 2000).Draw(t, "sample lag")*ms
		now, want := second, map[string]int64{}
		spend := func(phase string, most int64) {
			for range rapid.Int64Range(1, most).Draw(t, phase) {
				s := Sample{PID: 1, Time: now, NS: 40 * ms, Frames: stacks[phase]}
				samples = append(samples, arrival{now + sampleLag, func(tally *Tally) { tally.Add(1, s) }})
				want[phase]++
				now += 40 * ms
			}
		}
		spend("startup", 2000)
		for number := range rapid.Int64Range(1, 80).Draw(t, "steps") {
			start := now
			spend("data", 10)
			middle := now
			spend("forward", 50)
			step := timeline(number, start, middle, now)
			rows = append(rows, arrival{now + stepLag, func(tally *Tally) { tally.AddStep(step) }})
		}
		spend("outside", 2000)

		tally, got := newTally(), map[string]int64{}
		for tick := int64(0); tick < now+8*second; tick += 250 * ms {
			for _, queue := range []*[]arrival{&rows, &samples} {
				for ; len(*queue) > 0 && (*queue)[0].at <= tick; *queue = (*queue)[1:] {
					(*queue)[0].give(tally)
				}
			}
			length := 5 * time.Second
			if tick+250*ms >= now+8*second {
				length = 0
			}
			for _, row := range tally.Take(tick, length) {
				got[row.Phase] += row.Count
				isInStep := row.Phase == "data" || row.Phase == "forward"
				if row.Functions[0] != row.Phase || row.SampledNS != row.Count*40*ms || isInStep != (row.Step != nil) ||
					isInStep && (row.Steps < 1 || row.Steps > *row.LastStep-*row.Step+1 || *row.Step < 64 && *row.LastStep > 2**row.Step) {
					t.Fatalf("%+v", row)
				}
				if age := tick - row.Start.UnixNano(); row.Phase != "outside" && age > startupHold+second {
					t.Fatalf("a row came after %v", time.Duration(age))
				}
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("counted %v, want %v", got, want)
		}
	})
}

func TestASlowStepAndACollectionGetRowsOfTheirOwn(t *testing.T) {
	tally, frames, now := newTally(), stack("train"), second
	for number := range int64(100) {
		length := 10 * ms
		if number == 70 || number == 90 {
			length = 50 * ms
		}
		tally.Add(1, Sample{PID: 1, Time: now, Frames: frames, InGC: number == 80 || number == 81})
		tally.Add(1, Sample{PID: 2, Time: now + ms, Frames: frames, IsWorker: true})
		tally.Add(1, Sample{PID: 1, Time: now, Frames: frames, Thread: 7})
		tally.AddStep(timeline(number, now, now, now+length))
		now += length
	}
	var got []string
	for _, row := range tally.Take(now, 0) {
		if *row.Step >= 64 {
			got = append(got, fmt.Sprint(row.Role, " ", row.Phase, " ", *row.Step, row.Count, row.Slow, row.InGC, row.TrainerPID))
		}
	}
	want := "[main forward 64 32 false false 1 worker data 64 34 false false 1 main forward 70 1 true false 1 worker data 70 1 true false 1 " +
		"main forward 80 1 false true 1 main forward 81 1 false true 1 main forward 90 1 true false 1 worker data 90 1 true false 1]"
	if fmt.Sprint(got) != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAStretchHasFewRowsHoweverManyStacks(t *testing.T) {
	tally, common := newTally(), stack("common")
	for n := range 5000 {
		tally.Add(1, Sample{PID: 1, Time: second, NS: 1, Frames: stack(fmt.Sprint(n))})
		tally.Add(1, Sample{PID: 1, Time: second, NS: 1, Frames: common})
	}
	rows, sum := tally.Take(2*second, 0), int64(0)
	for _, row := range rows {
		sum += row.Count
	}
	if len(rows) > 2*maxRows+1 || sum != 10000 || rows[0].Count != 5000 || rows[0].Functions[0] != "common" {
		t.Errorf("%d rows with %d samples, the first %+v", len(rows), sum, rows[0])
	}
}

func TestAStepOfMinutesKeepsItsSamples(t *testing.T) {
	tally, frames := newTally(), stack("upload")
	tally.Begin(1)
	for now := second; now < 300*second; now += second {
		tally.Add(1, Sample{PID: 1, Time: now, Frames: frames})
		if rows := tally.Take(now, time.Second); rows != nil {
			t.Fatalf("%+v", rows)
		}
	}
	tally.AddStep(timeline(0, second, second, 300*second))
	if rows := tally.Take(301*second, time.Second); len(rows) != 1 || rows[0].Phase != "forward" || rows[0].Count != 299 {
		t.Errorf("%+v", rows)
	}
}
