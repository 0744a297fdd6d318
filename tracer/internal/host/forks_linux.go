package host

import (
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
)

// This file follows what forked processes still share with their parents, and what they have copied. A copied page
// takes the place of a shared one, so no resident size shows it.

const (
	// These bound the work for a job of any size, to about 0.3% of a core. A large job's forks take turns.
	readsPerSecond, mostReadsSaved = 1500, 15_000
	// A fork is left for this part of its age, and mostRest at most, before it is read again.
	restingPart, mostRest = 16, 30 * time.Second
)

// fork is a process that runs its parent's program, as of one sample.
type fork struct {
	id             *process
	dir, parentDir string
	anonBytes      int64
	faults         int64
	// siblings are its parent's forks, itself among them.
	siblings int
	hasForks bool
}

// inheritance is what has become of the anonymous memory that a fork was born with.
type inheritance struct {
	// sharedBytes are counted for its parent or its siblings.
	sharedBytes, copiedBytes int64
	// err is why it could not be read. It then counts in full.
	err error
}

// brood is the forks of one parent that were first seen together. They have their pages at the same addresses, so
// one sample of those serves them all.
type brood struct {
	addresses []int64
	// bytesEach is what one address stands for. It is 0 until they are picked.
	bytesEach int64
	// err is why they could not be.
	err error

	// These last for one update. The youngest comes last.
	members []fork
	parent  []page
}

type forkState struct {
	brood      *brood
	seen, read time.Time
	// own marks the addresses that it no longer shares. They would seem shared again if it forked in its turn.
	own    map[int64]bool
	faults int64
}

// forkWatcher is not safe for concurrent use.
type forkWatcher struct {
	reader  pageReader
	updated time.Time
	states  map[*process]*forkState
	known   map[*process]inheritance
}

// update takes the forks in the order of their births, and reads as many as it can afford, the most overdue first.
// It gives the latest that is known of each.
func (w *forkWatcher) update(forks []fork, now time.Time) map[*process]inheritance {
	earned := min(now.Sub(w.updated).Seconds()*readsPerSecond, float64(w.reader.reads+mostReadsSaved))
	w.reader.reads, w.updated = w.reader.reads-int(earned), now
	w.enrol(forks, now)
	slices.SortStableFunc(forks, func(a, b fork) int { return w.states[a.id].read.Compare(w.states[b.id].read) })
	for _, f := range forks {
		state := w.states[f.id]
		if w.reader.reads >= 0 || now.Sub(state.read) < min(now.Sub(state.seen)/restingPart, mostRest) {
			continue
		}
		state.read = now
		if found := w.read(f, state); !isGone(found.err) {
			w.known[f.id] = found
		}
	}
	return maps.Clone(w.known)
}

// enrol forgets the forks that have gone, and puts each of the others in its brood.
func (w *forkWatcher) enrol(forks []fork, now time.Time) {
	states, newborn := map[*process]*forkState{}, map[string]*brood{}
	for _, state := range w.states {
		state.brood.members, state.brood.parent = nil, nil
	}
	for _, f := range forks {
		state := w.states[f.id]
		if state == nil {
			newborn[f.parentDir] = lo.CoalesceOrEmpty(newborn[f.parentDir], &brood{})
			state = &forkState{brood: newborn[f.parentDir], seen: now, read: now, own: map[int64]bool{}}
		}
		states[f.id], state.brood.members = state, append(state.brood.members, f)
	}
	w.states, w.known = states, lo.PickByKeys(w.known, lo.Keys(states))
}

// survey picks a brood's addresses from its youngest, which was born with the most.
func (w *forkWatcher) survey(b *brood) error {
	youngest := b.members[len(b.members)-1]
	addresses, pages, err := w.reader.sample(youngest.dir, youngest.anonBytes)
	if err != nil {
		return err
	}
	for i, parents := range w.parentPages(youngest, addresses) {
		// The rest it has allocated for itself.
		if parents != absent || pages[i] == shared && !youngest.hasForks {
			b.addresses, b.parent = append(b.addresses, addresses[i]), append(b.parent, parents)
		}
	}
	b.bytesEach = youngest.anonBytes / int64(len(pages))
	return nil
}

// parentPages are all absent for an orphan.
func (w *forkWatcher) parentPages(f fork, addresses []int64) []page {
	if pages, err := w.reader.pages(f.parentDir, addresses); err == nil {
		return pages
	}
	return make([]page, len(addresses))
}

func (w *forkWatcher) read(f fork, state *forkState) (found inheritance) {
	b := state.brood
	if b.bytesEach == 0 && (b.err == nil || isGone(b.err)) {
		b.err = w.survey(b)
	}
	if b.err != nil {
		return inheritance{err: b.err}
	}
	pages, err := w.reader.pages(f.dir, b.addresses)
	if err != nil {
		return inheritance{err: err}
	}
	if b.parent == nil {
		b.parent = w.parentPages(f, b.addresses)
	}
	var copied int64
	for i, address := range b.addresses {
		switch {
		case state.own[address] || pages[i] == absent:
		case pages[i] == exclusive:
			state.own[address] = true
			copied += lo.Ternary(b.parent[i] == absent, 0, b.bytesEach)
		case b.parent[i] == shared:
			found.sharedBytes += b.bytesEach
		default:
			// The parent has copied or freed it, and left it to its forks.
			found.sharedBytes += b.bytesEach - b.bytesEach/int64(f.siblings)
		}
	}
	if len(b.members) == 1 {
		// An only child is also left alone with a page when its parent writes to it. Its own copies each take a fault.
		const chance = 4
		copied = min(copied, (f.faults-state.faults)*pageBytes+chance*b.bytesEach)
	}
	state.faults, found.copiedBytes = f.faults, w.known[f.id].copiedBytes+copied
	return found
}
