package findings

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// aftermath is how long after a death another may be its consequence. A loader checks its workers every
// 5 s, and torchrun and Slurm kill 30 s after they have asked.
const aftermath = 45 * time.Second

// crashes are raised by what a process itself does.
var crashes = []string{"SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGSYS", "SIGTRAP"}

// death is a model.Death, with what the report knows of its process.
type death struct {
	model.Death
	// trained is nil if it made no step.
	trained *model.Rank
	// signal is empty if it exited.
	signal string
}

func (d death) isRank() bool {
	return d.Role == trace.MainProcess && d.WorldSize != nil && *d.WorldSize > 1
}

func (d death) isHelper() bool { return d.Role != trace.MainProcess && d.trained == nil }

func (d death) isFollowedBy(other death) bool {
	since := other.Time.Sub(d.Time)
	return since >= 0 && since < aftermath && (other.PID != d.PID || other.Host != d.Host)
}

func trainerAt(r *model.Report, host string, pid int32) *model.Rank {
	if at := slices.IndexFunc(r.Ranks, func(p model.Rank) bool { return p.Host == host && p.PID == pid }); at >= 0 {
		return &r.Ranks[at]
	}
	return nil
}

// processesDied names the first to die each time that the ranks were started. Its peers soon follow, and are not to blame.
func processesDied(e *evidence) (found []model.Finding) {
	r := e.Report
	var all []death
	for _, d := range r.Deaths {
		all = append(all, death{d, trainerAt(r, d.Host, d.PID), ptr.Deref(d.Signal, "")})
	}
	explained := map[int32]bool{}
	for _, d := range all {
		restart := ptr.Deref(d.Restart, 0)
		after := slices.DeleteFunc(slices.Clone(all), func(other death) bool {
			return !d.isFollowedBy(other) || ptr.Deref(other.Restart, restart) != restart
		})
		switch {
		case explained[restart], followsOutOfMemory(r, d.Death):
		case isToBlame(r, d, after):
			found, explained[restart] = append(found, died(r, d, after)), true
		case d.isRank() || d.trained != nil:
			// The job was told to stop, or its ranks failed alike.
			explained[restart] = d.isRank() || hasFailed(r)
		}
	}
	return found
}

func hasFailed(r *model.Report) bool {
	exit := r.Job.Exit
	return exit != nil && (exit.Code == nil || *exit.Code != 0)
}

// isToBlame leaves out what healthy jobs do, as killing a helper is, and what ends a whole job alike.
func isToBlame(r *model.Report, d death, after []death) bool {
	parent := slices.IndexFunc(after, func(p death) bool { return p.Host == d.Host && p.PID == d.ParentPID })
	peers := slices.DeleteFunc(slices.Clone(after), func(p death) bool { return !p.isRank() && p.trained == nil })
	exited := func(p death) bool { return p.signal == "" }
	ranks := max(len(r.Ranks), int(ptr.Deref(d.WorldSize, 0)))
	isWholeJob := !d.isRank() && !d.isHelper() && ranks < 2 && r.Job.Exit != nil && d.signal == ptr.Deref(r.Job.Exit.Signal, "")
	switch {
	case isWholeJob:
		return false // The report's first lines say so.
	case slices.Contains(crashes, d.signal):
		return true
	case d.Role == trace.LoaderWorker && d.signal == "SIGKILL":
		return true
	case d.isHelper():
		// Its parent noticed, and raised an error.
		isWorker := d.Role == trace.LoaderWorker
		return parent >= 0 && exited(after[parent]) && (d.signal == "SIGKILL" || isWorker && d.signal != "SIGINT")
	case d.signal == "SIGKILL":
		return d.isRank() || hasFailed(r)
	case !d.isRank() && (d.trained == nil || ranks < 2 || !hasFailed(r)):
		return false
	case exited(d):
		// A handler for INT or TERM gives these. If every rank failed by itself, the first is only the quickest.
		const interrupted, terminated = 130, 143
		alike := len(peers) >= ranks-1 && !slices.ContainsFunc(peers, func(p death) bool { return !exited(p) })
		return ptr.Deref(d.Code, 0) != interrupted && ptr.Deref(d.Code, 0) != terminated && !alike
	}
	return len(peers) > 0 && !slices.ContainsFunc(peers, func(p death) bool { return !exited(p) })
}

func (d death) name(r *model.Report) string {
	owner := fmt.Sprintf("process %d", d.ParentPID)
	if d.Rank != nil && d.WorldSize != nil && *d.WorldSize > 1 {
		owner = fmt.Sprintf("rank %d", *d.Rank)
	}
	switch {
	case d.isRank():
		return fmt.Sprintf("Rank %d on %s", *d.Rank, d.Host)
	case d.Role == trace.LoaderWorker:
		return fmt.Sprintf("A loader worker of %s on %s", owner, d.Host)
	case d.isHelper() && trainerAt(r, d.Host, d.ParentPID) != nil:
		return fmt.Sprintf("A loader worker or other child of %s on %s", owner, d.Host)
	}
	return fmt.Sprintf("Process %d on %s", d.PID, d.Host)
}

func (d death) manner() string {
	switch {
	case d.signal == "":
		return fmt.Sprintf("exited with status %d", ptr.Deref(d.Code, 0))
	case slices.Contains(crashes, d.signal):
		return "died of " + d.signal
	}
	return "was killed by " + d.signal
}

// growth is 0 unless its memory grew by enough to count.
func growth(d model.Death) int64 {
	if d.FirstRSSBytes == nil || d.LastRSSBytes == nil || *d.LastRSSBytes-*d.FirstRSSBytes < leastGrowthBytes {
		return 0
	}
	return *d.LastRSSBytes - *d.FirstRSSBytes
}

func died(r *model.Report, d death, after []death) model.Finding {
	found := model.Finding{ID: "process_died", Rank: d.Rank, Host: &d.Host, Summary: d.name(r) + " " + d.manner()}
	counted := d.trained
	if d.isHelper() {
		counted = trainerAt(r, d.Host, d.ParentPID)
	}
	if counted != nil {
		found.Summary += " after " + units.Counted(counted.Steps, "step")
	}
	found.Summary += "."

	evidence := []string{fmt.Sprintf("It was pid %d.", d.PID)}
	// A process that trains grows as it loads its model, which is no sign of a leak.
	grew := d.isHelper() && growth(d.Death) > 0
	if grew {
		evidence = append(evidence,
			fmt.Sprintf("Its memory grew from %s to %s.", units.Size(*d.FirstRSSBytes), units.Size(*d.LastRSSBytes)))
	} else if d.LastRSSBytes != nil && d.signal == "SIGKILL" {
		evidence = append(evidence, fmt.Sprintf("It held %s.", units.Size(*d.LastRSSBytes)))
	}
	if next := slices.IndexFunc(after, func(p death) bool { return !p.isHelper() }); next >= 0 {
		evidence = append(evidence,
			fmt.Sprintf("%s %s %s later.", after[next].name(r), after[next].manner(), units.Duration(int64(after[next].Time.Sub(d.Time)))))
	}
	found.Evidence, found.Advice = strings.Join(evidence, " "), adviceOn(d, grew)
	return found
}

const workerLeakAdvice = "Look in the dataset and its transforms for what is kept from one item to the next."

func adviceOn(d death, grew bool) string {
	switch {
	case d.signal == "":
		return "Read its error in the job's log. The other ranks' errors may only follow from that one."
	case d.signal == "SIGBUS" && d.isHelper():
		return "Check that /dev/shm, through which workers pass batches, has room."
	case slices.Contains(crashes, d.signal):
		return "Read the end of its log, and run it with PYTHONFAULTHANDLER=1 to see the line."
	case grew:
		return workerLeakAdvice
	case d.signal == "SIGKILL":
		return "Look in dmesg or the scheduler's log for a lack of memory, or for who else killed it."
	}
	return "Find what sent the signal: a script, a watchdog or an administrator."
}
