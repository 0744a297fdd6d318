package steps

import "maps"

// optimizers tells them apart, where the Python hook has numbered them. Its zero value knows of none.
type optimizers struct {
	exists bool
	// lastUsed has the one that each thread used last.
	lastUsed byThread[int64]
	// newest has the highest number that has made a step. They are numbered in the order of their first updates.
	newest  int64
	stretch int32
}

func (o *optimizers) use(thread uint32, optimizer int64) {
	o.exists = true
	if optimizer != 0 {
		o.lastUsed.set(thread, optimizer)
	}
}

func (o *optimizers) forLane() optimizers {
	return optimizers{exists: o.exists, lastUsed: maps.Clone(o.lastUsed)}
}

// noteStep starts a stretch if a step is made only by optimizers that are new, as each model of a sweep has.
func (o *optimizers) noteStep(updates []update) {
	isNew, newest := o.newest > 0, o.newest
	for _, u := range updates {
		isNew, newest = isNew && u.optimizer > o.newest, max(newest, u.optimizer)
	}
	if isNew {
		o.stretch++
	}
	o.newest = newest
}
