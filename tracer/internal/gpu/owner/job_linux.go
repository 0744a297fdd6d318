// Package owner decides which cards are a job's, which of its processes use
// each, and who else does. It never calls NVML. docs/gpu.md gives the rules.
package owner

import (
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/wrap/job"
)

const (
	// maxViews bounds what is remembered of a job that keeps inventing environments.
	maxViews = 256
	// maxExited is how many processes are remembered after their end, when their
	// last steps are still to come.
	maxExited = 256
)

// Job is what is known of a job and of its node's cards.
type Job struct {
	// named, if not nil, overrides everything else.
	named []string
	// Numbering, if set, says that named came from Slurm, and gives way to what the job's processes are seen to use.
	Numbering *Numbering
	// ownPIDs is true once NVML's pids are known to be those that the job has.
	ownPIDs bool

	processes map[int32]*process
	exited    []*process
	// views holds each distinct view once, those of exited processes included.
	views []view

	cards  []*card
	chosen []*card
}

type process struct {
	pid  int32
	rank *int32
	view view
	// minors are those of the /dev/nvidiaN files that it has open.
	minors []int
	exited bool
	// listed are the cards on which NVML has shown it, and cards those that it is taken to use.
	listed, cards []*card
}

// New returns a job with no processes. named is nil or comes from ParseList.
// inContainer is true in a pid namespace, where NVML may give the host's pids.
func New(named []string, inContainer bool) *Job {
	return &Job{named: named, ownPIDs: !inContainer, processes: map[int32]*process{}}
}

// AddProcess notes that a process of the job appeared or called exec. contained
// says that it has a file system of its own, as in a container.
func (j *Job) AddProcess(pid int32, environ []string, contained bool) {
	p := &process{pid: pid, rank: job.PlaceOf(environ).Rank, view: viewOf(environ, contained)}
	j.processes[pid] = p
	j.remember(p.view)
}

// UsesCUDA notes that a process added earlier has mapped libcuda.
func (j *Job) UsesCUDA(pid int32) {
	if p := j.processes[pid]; p != nil && !p.exited {
		p.view.usesCUDA = true
		j.remember(p.view)
	}
}

func (j *Job) remember(v view) {
	if len(j.views) < maxViews && !slices.Contains(j.views, v) {
		j.views = append(j.views, v)
	}
}

// RemoveProcess notes that a process has exited. Its cards stay the job's.
func (j *Job) RemoveProcess(pid int32) {
	p := j.processes[pid]
	if p == nil || p.exited {
		return
	}
	p.exited = true
	j.exited = append(j.exited, p)
	if len(j.exited) > maxExited {
		if oldest := j.exited[0]; j.processes[oldest.pid] == oldest {
			delete(j.processes, oldest.pid)
		}
		j.exited = j.exited[1:]
	}
}

// Unplaced lists the CUDA processes whose open files might tell their cards.
func (j *Job) Unplaced() []int32 {
	if slices.ContainsFunc(j.cards, func(c *card) bool { return c.ranJob }) {
		return nil
	}
	return lo.FilterMap(j.cudaProcesses(), func(p *process, _ int) (int32, bool) { return p.pid, len(p.minors) == 0 })
}

// Holds notes the /dev/nvidiaN files that a process has open.
func (j *Job) Holds(pid int32, minors []int) {
	if p := j.processes[pid]; p != nil {
		p.minors = minors
	}
}

// CardsOf gives the UUIDs of the job's cards that a process uses, as of the last Choose.
func (j *Job) CardsOf(pid int32) []string {
	cards := j.chosen
	if p := j.processes[pid]; p != nil && (len(p.cards) > 0 || p.view.restricted && j.named == nil) {
		cards = p.cards
	} else if len(cards) > 1 {
		return nil
	}
	return lo.Map(cards, func(c *card, _ int) string { return c.UUID })
}

// cudaProcesses gives those that are running and have mapped libcuda.
func (j *Job) cudaProcesses() []*process {
	return lo.Filter(lo.Values(j.processes), func(p *process, _ int) bool { return p.view.usesCUDA && !p.exited })
}
