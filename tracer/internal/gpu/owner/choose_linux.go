package owner

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

const nameByUUID = "name the cards with --gpus, as nvidia-smi -L lists them"

var (
	errNoCards       = driver.NewReason("NVML sees no card", "check that nvidia-smi -L lists one")
	errNoneUsed      = driver.NewReason("the job was not seen to use a card", "if it does, "+nameByUUID)
	errNoneNamed     = driver.NewReason("CUDA_VISIBLE_DEVICES names no card of this node", nameByUUID)
	errWhichCard     = driver.NewReason("cannot tell which cards are the job's", nameByUUID)
	errWhichInstance = driver.NewReason("cannot tell which MIG instance of a card is the job's", nameByUUID)
	errCardOrder     = driver.NewReason("CUDA and NVML may number this node's cards differently", nameByUUID)
)

// Choose returns the job's devices, and a reason if there are none or some may be missing.
func (j *Job) Choose() (_ []driver.Device, doubt error) {
	for _, c := range j.cards {
		c.foundBy = ""
	}
	visible := map[view][]*card{}
	for _, v := range j.views {
		cards, err := j.visible(v)
		visible[v], doubt = cards, cmp.Or(doubt, err)
	}
	if j.named != nil && j.Numbering != nil {
		doubt = j.takeAllocated()
	} else if j.named != nil {
		doubt = j.takeNamed(j.named)
	} else {
		doubt = j.takeFound(visible, doubt)
	}
	j.chosen = filter(j.cards, func(c *card) bool { return c.foundBy != "" })
	for _, p := range j.processes {
		j.place(p, visible[p.view])
	}
	return lo.Map(j.chosen, func(c *card, _ int) driver.Device { return c.Device }), doubt
}

// take keeps the first reason that a card was taken for.
func take(foundBy string, cards ...*card) (took bool) {
	for _, c := range cards {
		if c.UUID != "" {
			c.foundBy, took = cmp.Or(c.foundBy, foundBy), true
		}
	}
	return took
}

func (j *Job) takeNamed(entries []string) (doubt error) {
	for _, entry := range entries {
		cards := j.usable()
		if entry != "all" {
			cards = j.parts(j.byNVMLName(entry))
		}
		switch problem := problemOf(cards); {
		case problem != nil:
			doubt = problem
		case len(j.cards) == 0:
			doubt = errNoCards
		case len(cards) == 0:
			doubt = driver.NewReason(entry+" matches no card or MIG instance here, or several",
				"give indices or UUIDs that nvidia-smi -L prints")
		}
		take("--gpus", cards...)
	}
	return doubt
}

func (j *Job) takeFound(visible map[view][]*card, doubt error) error {
	listed := take("process list", filter(j.cards, func(c *card) bool { return c.ranJob })...)
	found := listed
	for _, v := range j.views {
		foundBy := lo.Ternary(v.restricted, "CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
		// A launcher's list may be its job's allocation, or only a line in a profile.
		loose := slices.ContainsFunc(j.views, func(other view) bool { return narrows(other, v, visible) })
		found = take(foundBy, filter(visible[v], func(c *card) bool {
			if loose {
				return c.everListed && !c.shared && len(c.strangers) == 0
			}
			return !listed || !c.isAnothers()
		})...) || found
	}
	switch {
	case listed:
		return nil // NVML's process lists work, and will show any other card
	case take("open device", j.held()...) || found && doubt == nil:
		return nil
	case doubt != nil:
		return doubt
	}
	return j.fallBack()
}

// narrows reports whether worker looks like a process to which launcher gave a
// part of its list. A process without CUDA is no worker of one with it.
func narrows(worker, launcher view, visible map[view][]*card) bool {
	part, all := visible[worker], visible[launcher]
	return len(part) > 0 && len(part) < len(all) && lo.Every(all, part) && (worker.usesCUDA || !launcher.usesCUDA)
}

// heldBy gives what a process could be using through its open device files.
func (j *Job) heldBy(p *process) []*card {
	return filter(j.usable(), func(c *card) bool { return slices.Contains(p.minors, c.Minor) })
}

// held gives the cards that open files tell of. CUDA opens cards that it never
// uses, so a process's files count only if they leave it no choice.
func (j *Job) held() (cards []*card) {
	for _, p := range j.processes {
		if held := j.heldBy(p); len(held) == 1 {
			cards = append(cards, held[0])
		}
	}
	return cards
}

// arrivals gives the cards that were empty when the job began and now have
// processes, if those could all be the job's under the host's pids.
func (j *Job) arrivals() []*card {
	cards := filter(j.usable(), func(c *card) bool { return !c.wasBusy && len(c.strangers) > 0 })
	pids := lo.Uniq(lo.FlatMap(cards, func(c *card, _ int) []int32 { return c.strangers }))
	if j.ownPIDs || len(pids) > len(j.cudaProcesses()) {
		return nil
	}
	return cards
}

// fallBack chooses for a job that neither NVML nor its environment places.
func (j *Job) fallBack() error {
	cards := j.usable()
	if len(cards) == 0 {
		return errNoCards
	}
	if problem := problemOf(cards); problem != nil {
		return problem
	}
	var reason error = errNoneUsed
	for _, v := range j.views {
		switch {
		case v.restricted && reason == errNoneUsed:
			reason = errNoneNamed
		case v.restricted || !v.usesCUDA:
		case len(cards) == 1:
			take("only card", cards...)
			return nil
		default:
			for _, c := range j.arrivals() {
				c.arrived = true
			}
			if take("new process", filter(cards, func(c *card) bool { return c.arrived })...) {
				return nil
			}
			reason = errWhichCard
		}
	}
	return reason
}

// place settles which of the job's cards a process uses, from the best evidence that there is.
func (j *Job) place(p *process, visible []*card) {
	p.cards = p.listed
	for _, cards := range [][]*card{visible, j.heldBy(p)} {
		if len(p.cards) == 0 && len(cards) == 1 {
			p.cards = cards
		}
	}
	if len(p.cards) == 0 && p.view.usesCUDA && !p.view.restricted && len(j.usable()) == 1 {
		p.cards = j.chosen
	}
	p.cards = filter(p.cards, func(c *card) bool { return c.foundBy != "" })
	for _, c := range p.cards {
		// Once NVML names the job's processes, one that it does not name only has the library loaded.
		uses := len(p.listed) > 0 || p.view.usesCUDA && !c.ranJob
		if uses {
			c.pids = addAll(c.pids, p.pid)
		}
		switch {
		case p.rank == nil:
		case uses:
			c.ranks = addAll(c.ranks, *p.rank)
		default:
			c.givenTo = addAll(c.givenTo, *p.rank)
		}
	}
}
