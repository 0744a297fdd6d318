package source

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// Seen is what the job has done at some time. It explains missing figures. The keys are those of a journal.
type Seen struct {
	LoadedTorch bool `json:"loaded_torch"`
	LoadedCUDA  bool `json:"loaded_cuda"`
	RanSrun     bool `json:"ran_srun"`
	RanGpuprof  bool `json:"ran_gpuprof"`
	SentMarks   bool `json:"sent_marks"`
	// HookAnswered says that some process has run the Python hook.
	HookAnswered bool `json:"hook_answered"`
	TookStep     bool `json:"took_step"`
	// TimedOnDevice says that some row is on the GPU's clock.
	TimedOnDevice bool `json:"timed_on_device"`
}

// Job is what the sources of one recorder share. It is for the recorder's goroutine.
type Job struct {
	// The recorder settles these before any source starts.
	Options
	Setup
	Origin   trace.Origin
	Recorder string
	// Epoch is the wall time of the monotonic clock's zero.
	Epoch time.Time
	// An Awaited job has no process yet. Shared means that other recorders may be in the run.
	Awaited, Shared bool

	Tree   *tree.Follower
	Events event.Queue
	// Builder's marks are ahead of its rows, which may be waiting for their GPU's figures.
	Builder *steps.Builder
	// Helper runs what a process with capabilities must not: parsing the job's files, and using the network.
	Helper wire.Client
	// Wake has the recorder call each source's Poll. Any goroutine may send to it, without waiting.
	Wake chan struct{}
	// Cleanup counts what closed sources are still undoing.
	Cleanup sync.WaitGroup

	// The rest changes as the job runs.
	Seen
	// IsOver says that the sources have been closed.
	IsOver bool
	// FlushManifest has the manifest written after this tick, since somebody may be waiting for it.
	FlushManifest bool
	// Hooks and CaptureNotices are what the processes' hooks have said. Whoever acts on a notice removes it.
	Hooks          map[int32]Hook
	CaptureNotices []CaptureNotice
	// Members are the processes that have not exited, and Trainers those of them that have made a step.
	Members, Trainers map[int32]bool
	// Places outlast their processes, whose last rows come later.
	Places map[int32]job.Place
	// Context and Processes are as in the manifest.
	Context   map[string]string
	Processes int64

	// learnt are the processes that have given their own place.
	learnt map[int32]bool
	// unread are the processes whose environment has not been read, with the tries so far.
	unread map[int32]int
	// crowding is how many training processes have had to share a core, and at least 1. Those that
	// do also wait for each other's marks and probes, so the job slows by that many times what one pays.
	crowding float64
}

// Hook is what a process's Python hook has said of itself.
type Hook struct {
	// Anchor is the address at which it keeps the time of its latest mark.
	Anchor                uint64
	MarksTorch, HasMarked bool
	// MarksBackward says that it has seen a backward pass. Megatron's pipelines call the engine behind its back.
	MarksBackward bool
}

// CaptureNotice is a hook's word that it has begun a capture, or ended one.
type CaptureNotice struct {
	// OwnPID is what the process calls itself.
	PID, OwnPID int32
	Time        int64
	Plan        int32
	HasEnded    bool
	// Once it has ended, these say how many steps its trace has, when the first began, and why there are not more.
	Steps, Began, PauseNS int64
	Problem               string
	// FirstMark is a time that is surely inside its first step, or 0.
	FirstMark int64
}

// NewJob makes one with no process.
func NewJob(opts Options) *Job {
	return &Job{
		Options:  opts,
		Awaited:  opts.Await != nil,
		Wake:     make(chan struct{}, 1),
		Hooks:    map[int32]Hook{},
		Members:  map[int32]bool{},
		Trainers: map[int32]bool{},
		Places:   map[int32]job.Place{},
		unread:   map[int32]int{},
		learnt:   map[int32]bool{},
		Context:  map[string]string{},
		crowding: 1,
	}
}

// WallTime converts a time on the monotonic clock.
func (j *Job) WallTime(ns int64) time.Time { return j.Epoch.Add(time.Duration(ns)) }

// HadProcess reports whether any process of the job was found.
func (j *Job) HadProcess() bool { return j.Processes > 0 }

// NoteStep is for each row of the steps table, which it gives its process's place.
func (j *Job) NoteStep(step *trace.Step) {
	pid := step.PID
	step.WorldSize, step.Restart = j.Places[pid].WorldSize, j.Places[pid].Restart
	j.TimedOnDevice = j.TimedOnDevice || step.DeviceOtherNS != nil
	if j.Members[pid] && !j.Trainers[pid] {
		j.Trainers[pid] = true
		j.crowding = max(j.crowding, crowdingOf(j.Trainers))
	}
	if !j.TookStep && j.Tree != nil { // A replay has no processes to read.
		j.adopt(pid)
		j.noteVariables(pid)
	}
	j.TookStep = true
}

// isSurvivor reports whether a process goes on after a launched job's recording, and may be training.
// Helpers often outlast a job that has trained, by a moment, and are no loss.
func (j *Job) isSurvivor(pid int32) bool {
	return j.IsOver && !j.Attach && (!j.TookStep || j.Trainers[pid]) && tree.Alive(pid)
}

// Describe says what the process tree showed.
func (j *Job) Describe(m *trace.Manifest) {
	m.Command, m.Job, m.Processes = j.Command, j.Job, j.Processes
	m.Context = maps.Clone(j.Context)
	m.Losses["process_events_lost"] = j.Tree.Lost
	isPolled := j.Tree.Refusal != nil
	m.Sources["processes"] = lo.Ternary(j.Attach || isPolled, "/proc", "perf events")
	if isPolled && !j.Attach {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "short_processes", What: "processes and libraries in their first second",
			Why: j.Tree.Refusal.Error(), Remedy: "run as root, or set kernel.perf_event_paranoid to 2 or less",
		})
	}
	if survivors := lo.CountBy(lo.Keys(j.Members), j.isSurvivor); survivors > 0 {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "survivors", What: "what the job did afterwards",
			Why:    fmt.Sprintf("recording ended with %d of its processes still running", survivors),
			Remedy: "have the command wait for its children, or use `gpuprof attach`",
		})
	}
	if j.IsOver && !j.HadProcess() {
		m.AddUnmeasured(trace.Unmeasured{
			ID: "no_process", What: "the job on " + m.Host, Why: "no process of the job was found there",
			Remedy: "none needed if it ran nothing there, or for under a second; " +
				"otherwise check that the scheduler puts jobs in cgroups",
		})
	}
}

// BudgetOfProcess is the share of its time that each process may pay. A budget of 1 has no limit.
func (j *Job) BudgetOfProcess() float64 {
	if j.Budget >= 1 {
		return j.Budget
	}
	return j.Budget / j.crowding
}

// crowdingOf finds the set of cores that has the most processes confined to it, for its size.
func crowdingOf(pids map[int32]bool) (most float64) {
	sharing := map[unix.CPUSet]int{}
	for pid := range pids {
		var cores unix.CPUSet
		if unix.SchedGetaffinity(int(pid), &cores) == nil {
			sharing[cores]++
			most = max(most, float64(sharing[cores])/float64(cores.Count()))
		}
	}
	return most
}

// AddCost adds to a figure of the manifest's Overhead the share of a process's time that one source took.
func (j *Job) AddCost(percent **float64, share float64) {
	*percent = new(ptr.Deref(*percent, 0) + 100*j.crowding*share)
}
