//go:build linux

package owner

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

var errNumbering = driver.NewReason(
	"cannot tell which cards Slurm's numbers mean, beyond those that the job was seen to use",
	"have an administrator give each card's File in gres.conf, and set ConstrainDevices=yes in cgroup.conf")

// Numbering is what is known of how Slurm numbers a node's cards.
type Numbering struct {
	// Listed has the minors of gres.conf's device files, in Slurm's order. One that is no whole card is -1.
	Listed []int
	// Count is how many GPUs slurm.conf gives the node, or 0 if it does not say.
	Count int
	// These say which orders are possible: that of Listed, of device files, of NVML, or of all that CUDA sees.
	ByList, ByMinor, ByNVML, ByCUDA bool
}

// takeAllocated takes the cards that the job is seen to use, and those on which the orders that explain them agree.
// Any other could be a neighbour's.
func (j *Job) takeAllocated() (doubt error) {
	used := filter(j.cards, func(c *card) bool { return c.ranJob })
	if len(used) == 0 {
		used = j.held()
	}
	var readings [][]*card
	for _, order := range j.orders() {
		cards, isWhole := j.namedIn(order)
		if !isWhole || !slices.ContainsFunc(used, func(c *card) bool { return !slices.Contains(cards, c) }) {
			readings = append(readings, cards)
		}
	}
	var certain []*card
	for i, cards := range readings {
		if i == 0 {
			certain = cards
		}
		certain = filter(certain, func(c *card) bool { return slices.Contains(cards, c) })
	}
	take("--gpus", certain...)
	take("process list", filter(used, func(c *card) bool { return c.ranJob })...)
	take("open device", used...)

	switch silent := filter(j.cards, func(c *card) bool { return c.UUID == "" }); {
	case len(filter(j.cards, func(c *card) bool { return c.foundBy != "" })) >= len(j.named):
		return nil
	case len(j.cards) == 0:
		return errNoCards
	case len(silent) > 0:
		return *silent[0].Problem
	}
	return errNumbering
}

// namedIn gives the job's cards if Slurm counts in an order, and says whether that accounts for them all.
func (j *Job) namedIn(order []*card) (cards []*card, isWhole bool) {
	isWhole = true
	for _, entry := range j.named {
		c := j.byUUID(entry)
		if index, err := strconv.Atoi(entry); err == nil && index < len(order) {
			c = order[index]
		}
		if c == nil {
			isWhole = false
		} else {
			cards = append(cards, j.parts(c)...)
		}
	}
	return cards, isWhole
}

// orders gives the node's cards as Slurm may count them. A place whose card is unknown is nil, or is left off the end.
func (j *Job) orders() (orders [][]*card) {
	n, whole := j.Numbering, j.wholeCards()
	var listed []*card
	for _, minor := range n.Listed {
		var c *card
		if i := slices.IndexFunc(whole, func(c *card) bool { return c.Minor == minor && minor >= 0 }); i >= 0 {
			c = whole[i]
		}
		listed = append(listed, c)
	}
	if n.ByList {
		orders = append(orders, listed)
	}
	if n.ByMinor {
		cards := j.detected(whole)
		// A card that does not answer has no known minor, and so may be anywhere.
		if slices.ContainsFunc(cards, func(c *card) bool { return c.Minor < 0 }) {
			cards = nil
		}
		orders = append(orders, slices.SortedStableFunc(slices.Values(cards), byMinor))
	}
	if n.ByNVML {
		// Here each MIG instance has a number.
		orders = append(orders, slices.SortedStableFunc(slices.Values(j.detected(j.usable())), byIndex))
	}
	if n.ByCUDA {
		if len(whole) == 0 || !indicesAgree(whole, false) {
			whole = nil
		}
		orders = append(orders, whole)
	}
	return orders
}

func byMinor(a, b *card) int { return cmp.Compare(a.Minor, b.Minor) }
func byIndex(a, b *card) int { return cmp.Compare(a.Index, b.Index) }

// detected gives the cards that Slurm keeps of all that it finds, or nil if that cannot be told.
func (j *Job) detected(all []*card) []*card {
	n := j.Numbering
	listed := filter(all, func(c *card) bool { return slices.Contains(n.Listed, c.Minor) })
	switch {
	case len(n.Listed) > 0 && len(listed) == len(n.Listed) && n.Count <= len(listed):
		return listed
	case n.Count == len(all) || n.Count == 0 && len(n.Listed) == 0:
		return all
	// Of one model it keeps the first device files. Of several, it goes by their names.
	case n.Count < len(all) && len(n.Listed) == 0 && indicesAgree(all, false) && all[0].Instance == nil:
		return slices.SortedFunc(slices.Values(all), byMinor)[:n.Count]
	}
	return nil
}
