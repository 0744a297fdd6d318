package waits

import (
	"math/rand/v2"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const ms = int64(time.Millisecond)

var (
	python   = Sample{Line: 1, Spins: true}
	spinning = Sample{Line: 2, InNative: true, Spins: true}
	sleeping = Sample{Line: 2, InNative: true}
)

// part is some milliseconds on one line.
type part struct {
	ms   int64
	line Sample
}

// loop is one stretch that comes again and again.
type loop struct {
	// backlog is the work that the card has at the start, and left what it has at the end, in milliseconds.
	backlog, left int64
	parts         []part
}

// run takes a sample in each millisecond, and gives the stretch.
func (l loop) run(m *Model, start int64) Stretch {
	now := start
	for _, p := range l.parts {
		for range p.ms {
			p.line.Time, now = now+ms/2, now+ms
			m.AddSample(p.line)
		}
	}
	s := Stretch{Start: start, End: now, CardStart: start + l.backlog*ms, IsExact: true, MayWait: true}
	s.CardEnd = max(s.CardStart, now+l.left*ms)
	m.AddStretch(s)
	return s
}

func (l loop) repeat(m *Model, n int) (last Stretch) {
	for range n {
		last = l.run(m, last.End)
	}
	return last
}

// waited is in milliseconds from the start of the stretch, or zeros for no wait.
func waited(m *Model, s Stretch) [2]int64 {
	start, end := m.WaitIn(s)
	if start == end {
		return [2]int64{}
	}
	return [2]int64{(start - s.Start + ms/2) / ms, (end - s.Start + ms/2) / ms}
}

func TestWhichLinesWait(t *testing.T) {
	launching := Sample{Line: spinning.Line, Spins: true}
	for name, c := range map[string]struct {
		loop
		// busy is NVML's share, or 0 with no NVML.
		busy float64
		want [2]int64
	}{
		"item":               {loop{90, 0, []part{{90, spinning}, {2, python}}}, 1, [2]int64{0, 90}},
		"a late item":        {loop{90, 0, []part{{30, python}, {60, spinning}, {20, python}}}, 0, [2]int64{30, 90}},
		"item, set to sleep": {loop{90, 0, []part{{90, sleeping}, {20, python}}}, 0, [2]int64{0, 90}},
		"item with launches": {loop{0, 0, []part{{40, spinning}, {10, python}}}, 0.8, [2]int64{0, 40}},

		"computing in Python":               {loop{90, 0, []part{{92, python}}}, 1, [2]int64{}},
		"computing while the card is busy":  {loop{90, 0, []part{{50, spinning}}}, 1, [2]int64{}},
		"computing that ends early":         {loop{90, 0, []part{{50, spinning}, {45, python}}}, 1, [2]int64{}},
		"computing that outlasts the card":  {loop{50, 0, []part{{100, spinning}}}, 0.5, [2]int64{}},
		"computing while the card is idle":  {loop{0, 0, []part{{40, spinning}, {10, python}}}, 0.05, [2]int64{}},
		"computing, for all that NVML says": {loop{0, 0, []part{{40, spinning}, {10, python}}}, 0, [2]int64{}},
		"a sleep that outlasts the card":    {loop{90, 0, []part{{100, sleeping}}}, 1, [2]int64{}},
		"a sleep while the card is busy":    {loop{90, 0, []part{{50, sleeping}}}, 1, [2]int64{}},
		"a launch":                          {loop{30, 9, []part{{10, launching}, {20, spinning}}}, 1, [2]int64{}},
	} {
		var m Model
		if c.busy > 0 {
			m.SetBusy(c.busy)
		}
		if got := waited(&m, c.repeat(&m, 20)); got != c.want {
			t.Errorf("%s: it waited in %v, want %v", name, got, c.want)
		}
		if waits := m.Waits(spinning); waits != (c.want != [2]int64{}) || m.Waits(launching) {
			t.Errorf("%s: its line waits: %t, and with the GIL: %t", name, waits, m.Waits(launching))
		}
	}
}

func TestALineThatOftenReturnsBeforeTheCardIsNoWait(t *testing.T) {
	var m Model
	byChance := loop{50, 0, []part{{50, spinning}}}.repeat(&m, 5)
	loop{90, 0, []part{{50, spinning}}}.run(&m, byChance.End)
	if m.Waits(spinning) {
		t.Error("it was taken for one")
	}
}

func TestACardThatIdlesForDataMayStillBeWaitedFor(t *testing.T) {
	var m Model
	m.SetBusy(0.4)
	var last Stretch
	for range 20 {
		loading := Stretch{Site: 1, Start: last.End, End: last.End + 60*ms, IsExact: true, IsIdle: true}
		for at := loading.Start + ms/2; at < loading.End; at += ms {
			m.AddSample(Sample{Time: at})
		}
		m.AddStretch(loading)
		last = loop{0, 0, []part{{40, spinning}}}.run(&m, loading.End)
	}
	if got := waited(&m, last); got != [2]int64{0, 40} {
		t.Errorf("it waited in %v", got)
	}
}

func TestSoMayOneThatIdlesWhileTheJobLogs(t *testing.T) {
	for doing, want := range map[Sample][2]int64{python: {0, 30}, {Line: 3, InNative: true, Spins: true}: {}} {
		var m Model
		m.SetBusy(0.5)
		var last Stretch
		for range 20 {
			logging := Stretch{Site: 1, Start: last.End, End: last.End + 30*ms, IsExact: true, SeldomLaunches: true}
			for doing.Time = logging.Start + ms/2; doing.Time < logging.End; doing.Time += ms {
				m.AddSample(doing)
			}
			m.AddStretch(logging)
			last = loop{0, 0, []part{{30, spinning}}}.run(&m, logging.End)
		}
		// Of two lines in native code, either could be the one that waits.
		if got := waited(&m, last); got != want {
			t.Errorf("beside %+v, it waited in %v, want %v", doing, got, want)
		}
		if _, end := m.WaitIn(last); end == last.End {
			t.Error("the wait left no time for launching its work")
		}
	}
}

func TestAStallIsNoWait(t *testing.T) {
	var m Model
	m.SetBusy(1)
	usual := loop{0, 0, []part{{40, spinning}}}.repeat(&m, 100)
	stall := loop{0, 0, []part{{1000, spinning}}}.run(&m, usual.End)
	if got := waited(&m, stall); got[1] < 40 || got[1] > 100 {
		t.Errorf("it waited in %v", got)
	}
}

func TestWithNoSamplesTheClockDecides(t *testing.T) {
	for name, c := range map[string]struct {
		Stretch
		want [2]int64
	}{
		"it ends with the backlog":   {Stretch{End: 92 * ms, CardStart: 90 * ms, MayWait: true}, [2]int64{0, 90}},
		"it goes on long after":      {Stretch{End: 120 * ms, CardStart: 90 * ms, MayWait: true}, [2]int64{}},
		"it ends first":              {Stretch{End: 89 * ms, CardStart: 90 * ms, MayWait: true}, [2]int64{}},
		"it blocks for other causes": {Stretch{End: 92 * ms, CardStart: 90 * ms}, [2]int64{}},
	} {
		var m Model
		m.AddStretch(Stretch{Start: -ms, MayWait: true})
		m.AddStretch(c.Stretch)
		if got := waited(&m, c.Stretch); got != c.want {
			t.Errorf("%s: it waited in %v, want %v", name, got, c.want)
		}
	}
}

func TestSamplesMayComeAfterTheirStretch(t *testing.T) {
	var m Model
	for start := int64(0); start < 1000*ms; start += 100 * ms {
		m.AddStretch(Stretch{Start: start, End: start + 100*ms, CardStart: start + 100*ms, IsExact: true, MayWait: true})
	}
	for late := spinning; late.Time < 100*ms; late.Time += ms {
		m.AddSample(late)
	}
	if !m.Waits(spinning) {
		t.Error("they were not counted")
	}
}

func TestAJobThatChangesIsFollowed(t *testing.T) {
	var m Model
	last := loop{90, 0, []part{{50, spinning}}}.repeat(&m, 1000)
	for range 300 {
		last = loop{90, 0, []part{{90, spinning}}}.run(&m, last.End)
	}
	if !m.Waits(spinning) {
		t.Error("a line that has begun to wait is still taken to compute")
	}
}

func TestOnlyCodeThatMayUseTensorsIsNative(t *testing.T) {
	job := trace.Frames{{File: "train.py", Line: 7}}
	library := trace.Frames{{File: "/venv/lib/python3.13/site-packages/numpy/linalg.py", Line: 7}}
	released := NewSample(5, job, false, nil)
	if !released.InNative || !released.Spins || NewSample(5, job, false, new(false)).Spins {
		t.Errorf("got %+v", released)
	}
	if NewSample(5, job, true, nil).InNative || NewSample(5, library, false, nil).InNative {
		t.Error("Python or NumPy may wait for the GPU")
	}
	if released.Line == NewSample(5, trace.Frames{{File: "train.py", Line: 8}}, false, nil).Line {
		t.Error("two lines have one number")
	}
	if got := NewSample(5, nil, false, nil); got != (Sample{Time: 5}) {
		t.Errorf("no frames gave %+v", got)
	}
}

func TestAWaitLiesInsideItsStretch(t *testing.T) {
	lengths := rapid.SampledFrom([]int64{0, 1, slack, ms, 30 * ms, 31 * ms, 9000 * ms})
	rapid.Check(t, func(t *rapid.T) {
		var m Model
		m.SetBusy(rapid.Float64Range(0, 1).Draw(t, "busy"))
		var all []Stretch
		for now, n := int64(0), rapid.IntRange(1, 30).Draw(t, "stretches"); len(all) < n; {
			s := Stretch{
				Site: rapid.IntRange(0, 1).Draw(t, "site"), Start: now, End: now + lengths.Draw(t, "length"),
				CardStart: now + lengths.Draw(t, "backlog") - slack,
				IsExact:   rapid.Bool().Draw(t, "exact"), MayWait: rapid.IntRange(0, 5).Draw(t, "phase") < 5,
			}
			s.CardEnd = max(s.CardStart, s.End) + lengths.Draw(t, "left")
			sample := rapid.SampledFrom([]Sample{spinning, spinning, sleeping, python}).Draw(t, "line")
			for i := range int64(20) {
				sample.Time = s.Start + (s.End-s.Start)*i/19
				m.AddSample(sample)
			}
			m.AddStretch(s)
			all, now = append(all, s), s.End
		}
		for _, s := range all {
			if start, end := m.WaitIn(s); start < s.Start || end < start || end > s.End || !s.MayWait && end > start {
				t.Fatalf("%+v waited from %d to %d", s, start, end)
			}
		}
	})
}

func TestMemoryIsBounded(t *testing.T) {
	var m Model
	random, now := rand.New(rand.NewPCG(1, 2)), int64(0)
	for ; now < 200*lateSamples; now += 10 * ms {
		m.AddSample(Sample{Time: now, Line: random.Uint32(), InNative: true})
		m.AddStretch(Stretch{Start: now, End: now + 10*ms, IsExact: true, MayWait: true})
	}
	// These have no stretch, as when the clock has stopped.
	for range 2 * maxWaiting {
		m.AddSample(Sample{Time: now})
	}
	for name, c := range map[string]struct{ kept, most int }{
		"stretches": {len(m.stretches), int(3 * lateSamples / (10 * ms))}, "samples": {len(m.waiting), maxWaiting},
		"lines": {len(m.lines), 2 * halfLife}, "lines of a site": {len(m.sites[0].byLine), 2 * halfLife},
	} {
		if c.kept > c.most {
			t.Errorf("it keeps %d %s", c.kept, name)
		}
	}
}
