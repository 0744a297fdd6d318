package owner

import (
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxListed bounds the lists of pids and ranks that a card keeps.
const maxListed = 64

// card is a GPU or a MIG instance, and who has been seen on it.
type card struct {
	driver.Device
	foundBy string
	// ranJob is true once NVML has listed a process of the job on it.
	ranJob     bool
	everListed bool
	// wasBusy is true if it had processes before the job could have put any
	// there, and arrived if later ones were taken for the job's.
	wasBusy, arrived bool
	// strangers are the listed pids that are not the job's. others counts those
	// that are certainly someone else's, or is nil if that cannot be told.
	strangers []int32
	others    *int64
	// shared needs two lists in a row, since a process can be listed before it is known.
	shared    bool
	otherPIDs []int32

	holders     []trace.Holder
	pids, ranks []int32
	// givenTo has the ranks whose environment names only this card.
	givenTo []int32
}

// Observe takes NVML's latest list of devices and their processes.
func (j *Job) Observe(devices []driver.Device) {
	for _, c := range j.cards {
		c.PIDs, c.Listed = nil, false
	}
	for _, device := range devices {
		// A card that has stopped answering keeps its identity.
		i := slices.IndexFunc(j.cards, func(c *card) bool {
			return c.UUID == device.UUID && c.UUID != "" ||
				c.Index == device.Index && c.Instance == nil && (c.UUID == "" || device.UUID == "")
		})
		if i < 0 {
			j.cards = append(j.cards, &card{Device: device, wasBusy: len(device.PIDs) > 0})
		} else if device.UUID != "" {
			j.cards[i].Device = device
		}
	}
	for _, c := range j.cards {
		j.matchProcesses(c)
	}
	for _, c := range j.cards {
		j.countOthers(c)
	}
}

func (j *Job) matchProcesses(c *card) {
	c.strangers = nil
	for _, pid := range c.PIDs {
		p := j.processes[pid]
		switch {
		case p != nil && slices.Contains(p.listed, c):
		case p != nil && !p.exited:
			c.ranJob, j.ownPIDs, p.listed = true, true, append(p.listed, c)
		default:
			c.strangers = append(c.strangers, pid)
			continue
		}
		c.noteHolder(pid)
	}
}

func (j *Job) countOthers(c *card) {
	before := c.others
	c.others, c.everListed = nil, c.everListed || c.Listed
	switch n := len(c.strangers); {
	case !c.Listed:
	case j.ownPIDs || n == 0:
		c.others = new(int64(n))
	case n > len(j.cudaProcesses()):
		// Whichever of these host pids are the job's, some are left over.
		c.others = new(int64(n - len(j.cudaProcesses())))
	}
	if before == nil || *before == 0 || !c.hasOthers() {
		return
	}
	c.shared = true
	if j.ownPIDs {
		c.otherPIDs = addAll(c.otherPIDs, c.strangers...)
	}
}

func (c *card) hasOthers() bool { return c.others != nil && *c.others > 0 }

// isAnothers reports whether some other job uses the card and this one does not.
func (c *card) isAnothers() bool { return !c.ranJob && (c.shared || c.hasOthers()) }

// addAll keeps set sorted and bounded.
func addAll(set []int32, values ...int32) []int32 {
	for _, value := range values {
		if at, found := slices.BinarySearch(set, value); !found && len(set) < maxListed {
			set = slices.Insert(set, at, value)
		}
	}
	return set
}

// Others is how many processes of other jobs are on a card, if that can be told.
func (j *Job) Others(uuid string) *int64 {
	return lo.FindOrElse(j.cards, &card{}, func(c *card) bool { return c.UUID == uuid }).others
}

// Describe gives the job's cards as of the last Choose, without their sources.
func (j *Job) Describe() []trace.JobGPU {
	gpus := []trace.JobGPU{}
	for _, c := range j.chosen {
		g := trace.JobGPU{
			UUID: c.UUID, FoundBy: c.foundBy,
			PIDs: append([]int32{}, c.pids...), OtherPIDs: append([]int32{}, c.otherPIDs...),
			Ranks:   append([]int32{}, lo.CoalesceSliceOrEmpty(c.ranks, c.givenTo)...),
			Holders: append([]trace.Holder{}, c.holders...),
		}
		if c.Instance != nil {
			g.ParentUUID = new(c.Instance.Parent)
		}
		if c.shared || c.everListed && j.ownPIDs {
			g.Shared = new(c.shared)
		}
		gpus = append(gpus, g)
	}
	return gpus
}
