package bpf

import "github.com/cilium/ebpf"

// Sweep deletes what released processes left in the maps: their threads, and the
// calls that they died in. Left to be evicted, these could push out a live one's.
func (p *Probes) Sweep() {
	if !p.hasFreedSlots {
		return
	}
	p.hasFreedSlots = false
	generations := map[uint64]bool{}
	for _, generation := range p.generations {
		generations[generation] = true
	}
	deleteIf[uint64](p.objects.Threads, func(t *probesThread) bool { return !generations[t.Generation] })
	deleteIf[probesFlightKey](p.objects.Flights, func(f *probesFlight) bool { return p.generations[f.Site.Slot] == 0 })
}

// deleteIf reads in batches, since a walk by key starts again whenever a probe deletes that key.
func deleteIf[K, V any](table *ebpf.Map, stale func(*V) bool) {
	const batch = 128
	keys, values := make([]K, batch), make([]V, batch)
	var cursor ebpf.MapBatchCursor
	for err := error(nil); err == nil; {
		var n int
		n, err = table.BatchLookup(&cursor, keys, values, nil)
		for i := range n {
			if stale(&values[i]) {
				_ = table.Delete(&keys[i])
			}
		}
	}
}
