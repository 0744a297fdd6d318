package owner

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/samber/lo"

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
func (j *Job) takeAllocated() error {
	used := filter(j.cards, func(c *card) bool { return c.ranJob })
	if len(used) == 0 {
		used = j.held()
	}
	var readings [][]*card
	for _, order := range j.orders() {
		if cards, isWhole := j.namedIn(order); !isWhole || lo.Every(cards, used) {
			readings = append(readings, cards)
		}
	}
	take("--gpus", lo.Intersect(readings...)...)
	take("process list", filter(used, func(c *card) bool { return c.ranJob })...)
	take("open device", used...)

	switch {
	case lo.CountBy(j.cards, func(c *card) bool { return c.foundBy != "" }) >= len(j.named):
		return nil
	case len(j.cards) == 0:
		return errNoCards
	}
	return cmp.Or[error](problemOf(j.cards), errNumbering)
}

// namedIn gives the job's cards if Slurm counts in an order, and says whether that accounts for them all.
func (j *Job) namedIn(order []*card) (cards []*card, isWhole bool) {
	isWhole = true
	for _, entry := range j.named {
		c := j.byUUID(entry)
		if index, err := strconv.Atoi(entry); err == nil && index < len(order) {
			c = order[index]
		}
		cards, isWhole = append(cards, j.parts(c)...), isWhole && c != nil
	}
	return cards, isWhole
}

// orders gives the node's cards as Slurm may count them. A place whose card is unknown is nil, or is left off the end.
func (j *Job) orders() (orders [][]*card) {
	n, whole := j.Numbering, j.wholeCards()
	if n.ByList {
		orders = append(orders, lo.Map(n.Listed, func(minor, _ int) *card {
			return lo.FindOrElse(whole, nil, func(c *card) bool { return c.Minor == minor && minor >= 0 })
		}))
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
		orders = append(orders, lo.Ternary(len(whole) > 0 && indicesAgree(whole, false), whole, nil))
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
