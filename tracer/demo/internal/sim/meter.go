package sim

import "time"

// meter shares out amounts among the samples whose intervals they fall in.
type meter struct {
	// pending is keyed by the interval's start.
	pending map[time.Duration]float64
	// total is all that has been taken.
	total float64
}

// add spreads amount evenly from start to end, which may be the same.
func (m *meter) add(start, end time.Duration, amount float64) {
	if m.pending == nil {
		m.pending = map[time.Duration]float64{}
	}
	end = max(end, start+1)
	for at := start.Truncate(sampleEvery); at < end; at += sampleEvery {
		m.pending[at] += amount * float64(min(end, at+sampleEvery)-max(start, at)) / float64(end-start)
	}
}

// hold adds a level that lasts from start to end. take then gives its mean.
func (m *meter) hold(start, end time.Duration, level float64) {
	m.add(start, end, level*float64(end-start)/float64(sampleEvery))
}

// take gives the amount in the interval that begins at start.
func (m *meter) take(start time.Duration) float64 {
	amount := m.pending[start]
	delete(m.pending, start)
	m.total += amount
	return amount
}

// takeTotal gives the amount up to the end of that interval.
func (m *meter) takeTotal(start time.Duration) float64 {
	m.take(start)
	return m.total
}
