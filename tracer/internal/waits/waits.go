// Package waits finds where a thread waits for its GPU, when no probe sees its calls. docs/steps.md has the rules.
//
// The GPU's clock says when the card finished its queue, and stack samples say which lines end at that moment.
// A Model is a pure function of what it is given. Times are on the monotonic clock.
package waits

import (
	"hash/crc32"
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A stretch is kept so long for its samples, which come late.
	lateSamples = int64(4 * time.Second)
	// slack is how far apart the two clocks may be.
	slack = int64(100 * time.Microsecond)
	// With fewer samples than this, a site is judged by the clock alone.
	leastSamples = 8
	// Counts are halved after so many samples, which bounds them and follows a job that changes.
	halfLife   = 4096
	maxWaiting = 1 << 13
)

// Stretch is a thread's time between two marks. CardStart and CardEnd are when the GPU reached those.
type Stretch struct {
	// Site is the same for the like stretch of each step.
	Site                           int
	Start, End, CardStart, CardEnd int64
	// IsExact is false if the GPU may have reached the marks later.
	IsExact bool
	// MayWait is false in a phase whose thread blocks for other reasons. IsIdle says that the phase launches nothing.
	MayWait, IsIdle bool
	// SeldomLaunches is true of a phase outside the model, such as logging.
	SeldomLaunches bool
}

// drains is true if the GPU finished the earlier work within the stretch, as it must for a synchronize to return.
func (s *Stretch) drains() bool { return s.CardStart <= s.End+slack }

// backlogEnd is when it did.
func (s *Stretch) backlogEnd() int64 { return min(max(s.CardStart, s.Start), s.End) }

// endsEmpty is true if the GPU had next to nothing left at the end.
func (s *Stretch) endsEmpty() bool { return s.CardEnd-s.End <= 2*slack+(s.End-s.Start)/20 }

// Sample is one look at the thread.
type Sample struct {
	Time int64
	// Line stands for the innermost line.
	Line uint32
	// InNative says that it had let go of the GIL, in code that may use tensors. Spins says that it had a CPU.
	InNative, Spins bool `json:",omitzero"`
}

// NewSample takes what the stack sampler saw.
func NewSample(at int64, frames trace.Frames, holdsGIL bool, running *bool) Sample {
	if len(frames) == 0 {
		return Sample{Time: at}
	}
	last := frames[len(frames)-1]
	return Sample{
		Time: at, Line: crc32.ChecksumIEEE(strconv.AppendInt([]byte(last.File), int64(last.Line), 10)),
		InNative: !holdsGIL && frames.MayCallTensors(), Spins: running == nil || *running,
	}
}

// line counts the samples of one line in exact stretches.
type line struct {
	// These are those in native code: while the GPU worked off its backlog, in the last tenth of that, after it,
	// after it in a stretch that ended with an empty queue, and in a stretch that the backlog outlasted.
	behind, closing, after, emptied, ahead float64
	spinning, inPython                     float64
}

// site counts the samples in the stretches that drained, before and after that moment.
type site struct {
	all    parts
	byLine map[uint32]parts
	// afterNS and stretches give the mean length of the second part.
	afterNS, stretches float64
	// shares are those of the lines that wait, or nil if they have to be worked out again.
	shares *parts
}

type parts struct{ behind, after float64 }

// Model is for one thread. Its zero value is empty.
type Model struct {
	stretches []Stretch
	waiting   []Sample
	lines     map[uint32]line
	sites     map[int]*site
	// exact counts the samples in exact stretches, and idle those in which the GPU surely had nothing to do.
	exact, idle float64
	// busy is NVML's share of time, if hasBusy.
	busy    float64
	hasBusy bool
	samples int
}

// SetBusy takes the share of the last second in which the thread's cards ran kernels.
func (m *Model) SetBusy(share float64) {
	m.busy, m.hasBusy = share, true
	m.forgetShares()
}

// AddSample takes the next, which may come before its stretch or soon after.
func (m *Model) AddSample(s Sample) {
	if len(m.waiting) < maxWaiting {
		m.waiting = append(m.waiting, s)
	}
	m.countWaiting()
}

// AddStretch takes the next.
func (m *Model) AddStretch(s Stretch) {
	if len(m.stretches) > 0 && m.stretches[0].End < s.End-2*lateSamples {
		m.stretches = slices.DeleteFunc(m.stretches, func(old Stretch) bool { return old.End < s.End-lateSamples })
	}
	m.stretches = append(m.stretches, s)
	if s.MayWait && s.drains() {
		at := m.site(s.Site)
		at.afterNS, at.stretches = at.afterNS+float64(s.End-s.backlogEnd()), at.stretches+1
	}
	m.countWaiting()
}

func (m *Model) site(number int) *site {
	if m.sites == nil {
		m.sites, m.lines = map[int]*site{}, map[uint32]line{}
	}
	if m.sites[number] == nil {
		m.sites[number] = &site{byLine: map[uint32]parts{}}
	}
	return m.sites[number]
}

func (m *Model) countWaiting() {
	for len(m.waiting) > 0 && len(m.stretches) > 0 && m.waiting[0].Time < m.stretches[len(m.stretches)-1].End {
		sample := m.waiting[0]
		m.waiting = m.waiting[1:]
		at := sort.Search(len(m.stretches), func(i int) bool { return m.stretches[i].End > sample.Time })
		if m.stretches[at].Start <= sample.Time {
			m.count(sample, &m.stretches[at])
		}
	}
}

func (m *Model) count(sample Sample, in *Stretch) {
	isAfter := sample.Time > in.CardStart+slack
	if in.IsExact {
		m.exact++
		isHostsOwn := in.SeldomLaunches && in.endsEmpty() && (!sample.InNative || !sample.Spins)
		if isAfter && (in.IsIdle || isHostsOwn) {
			m.idle++
		}
	}
	if !in.MayWait {
		return
	}
	at := m.site(in.Site)
	if in.drains() {
		at.add(sample, isAfter)
	}
	if in.IsExact {
		m.lines[sample.Line] = m.lines[sample.Line].with(sample, in, isAfter)
	}
	m.forgetShares()
	if m.samples++; m.samples%halfLife == 0 {
		m.halve()
	}
}

func (s *site) add(sample Sample, isAfter bool) {
	one := parts{behind: 1}
	if isAfter {
		one = parts{after: 1}
	}
	s.all = s.all.plus(one)
	if sample.InNative {
		s.byLine[sample.Line] = s.byLine[sample.Line].plus(one)
	}
}

func (p parts) plus(other parts) parts { return parts{p.behind + other.behind, p.after + other.after} }

func (p parts) half() parts { return parts{p.behind / 2, p.after / 2} }

func (l line) with(sample Sample, in *Stretch, isAfter bool) line {
	switch {
	case !sample.InNative:
		l.inPython++
	case !in.drains():
		l.ahead++
	case isAfter && in.endsEmpty():
		l.after, l.emptied = l.after+1, l.emptied+1
	case isAfter:
		l.after++
	case 10*(in.CardStart-sample.Time) <= in.CardStart-in.Start:
		l.behind, l.closing = l.behind+1, l.closing+1
	default:
		l.behind++
	}
	if sample.InNative && sample.Spins {
		l.spinning++
	}
	return l
}

func (m *Model) forgetShares() {
	for _, at := range m.sites {
		at.shares = nil
	}
}

func (m *Model) halve() {
	m.exact, m.idle = m.exact/2, m.idle/2
	m.lines = lo.MapValues(m.lines, func(l line, _ uint32) line {
		return line{l.behind / 2, l.closing / 2, l.after / 2, l.emptied / 2, l.ahead / 2, l.spinning / 2,
			l.inPython / 2}
	})
	maps.DeleteFunc(m.lines, func(_ uint32, l line) bool { return l.behind+l.after+l.ahead+l.inPython < 1 })
	for _, at := range m.sites {
		at.all, at.afterNS, at.stretches = at.all.half(), at.afterNS/2, at.stretches/2
		at.byLine = lo.MapValues(at.byLine, func(seen parts, _ uint32) parts { return seen.half() })
		maps.DeleteFunc(at.byLine, func(_ uint32, seen parts) bool { return seen.behind+seen.after < 1 })
	}
}

// Waits says whether a sample is of a wait for the GPU.
func (m *Model) Waits(s Sample) bool { return s.InNative && m.lineWaits(s.Line) }

func (m *Model) lineWaits(number uint32) bool {
	l := m.lines[number]
	native := l.behind + l.after + l.ahead
	// A launch holds the GIL for a good part of its time, and no synchronize returns before the backlog ends.
	if l.inPython > native/20 || l.ahead > native/10 {
		return false
	}
	// CUDA spins unless it is told otherwise, so a line that sleeps has to end more exactly with the backlog.
	spins, overrun := 2*l.spinning > native, l.behind/50
	if spins {
		overrun = l.behind / 4
	}
	if l.closing > 0 && l.closing >= l.behind/40 && l.after <= overrun {
		return true
	}
	// Otherwise it may wait for work that its own stretch launched. Then the GPU is busy, as it is not while a CPU computes.
	isLikeWait := l.emptied >= 0.75*l.after || native >= 4*leastSamples && l.inPython <= native/100
	mayBeIdle := max((1-m.busy)*m.exact-m.idle, 0)
	return spins && m.hasBusy && isLikeWait && l.after >= leastSamples && l.after > 2*mayBeIdle
}

// WaitIn gives the part of a stretch that went on waiting, which may be empty.
func (m *Model) WaitIn(s Stretch) (start, end int64) {
	at, drained := m.sites[s.Site], s.backlogEnd()
	if at == nil || !s.MayWait || !s.drains() {
		return drained, drained
	}
	if at.shares == nil {
		at.shares = m.sharesOf(at)
	}
	behind, after := float64(drained-s.Start), float64(s.End-drained)
	if at.all.behind < leastSamples && 10*after <= behind {
		// The thread went on just as the GPU finished.
		return s.Start, drained
	}
	// A stall is no wait, though it comes where one does.
	after = min(after, 2*at.afterNS/max(at.stretches, 1))
	return drained - int64(at.shares.behind*behind), drained + int64(at.shares.after*after)
}

func (m *Model) sharesOf(at *site) *parts {
	var waited parts
	for number, seen := range at.byLine {
		if m.lineWaits(number) {
			waited = waited.plus(seen)
		}
	}
	// Launching the work that was waited for took some time, even if no sample saw it.
	return &parts{min(waited.behind/max(at.all.behind, 1), 1), min(waited.after/(at.all.after+1), 1)}
}
