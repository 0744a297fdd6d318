package source

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// Fact is something that has been true of the job at some time. Sources use them to explain a missing figure.
type Fact string

const (
	LoadedTorch Fact = "loaded_torch"
	LoadedCUDA  Fact = "loaded_cuda"
	RanSrun     Fact = "ran_srun"
	RanGpuprof  Fact = "ran_gpuprof"
	SentMarks   Fact = "sent_marks"
	TookStep    Fact = "took_step"
	// Probed says that eBPF works, and TorchHooked that the Python hook stands in for it.
	Probed      Fact = "probed"
	TorchHooked Fact = "torch_hooked"
	// HookInstalled says that the job has the Python hook, if only for captures.
	HookInstalled Fact = "hook_installed"
	// HookAnswered says that some process has run it.
	HookAnswered     Fact = "hook_answered"
	DataMarked       Fact = "data_marked"
	CheckpointMarked Fact = "checkpoint_marked"
	// TimedOnDevice says that some row is on the GPU's clock.
	TimedOnDevice Fact = "timed_on_device"
	RecordingOver Fact = "recording_over"
)

// Job is what the sources of one recorder share. It is for the recorder's goroutine.
type Job struct {
	Settings
	Origin   trace.Origin
	Recorder string
	// Dir is the run directory. Scratch holds the pipe, the hook and its traces, or is empty.
	Dir, Scratch string
	// ScratchRemade counts the times that Scratch has been made again, after a cleaner.
	ScratchRemade int
	// Epoch is the wall time of the monotonic clock's zero.
	Epoch time.Time
	// PID is the first process. An Attached job was not started by gpuprof, and an Awaited one has no process yet.
	PID               int32
	Attached, Awaited bool
	// Shared means that other recorders may be in the run.
	Shared bool

	Tree   *tree.Follower
	Events event.Queue
	// Helper runs what a process with capabilities must not: parsing the files that the job can write, and using the network.
	Helper *wire.Client
	// MarksOf is the step builder's. It is ahead of the rows, which may be waiting for their GPU's figures.
	MarksOf func(pid int32) steps.Marks
	// Hooks come from the marks' source, for the probes to read.
	Hooks map[int32]Hook
	// CaptureNotices come from the marks' source, for the captures' to take.
	CaptureNotices []CaptureNotice
	// Wake has the recorder call each Poller. Any goroutine may send to it, without waiting.
	Wake chan struct{}
	// Cleanup counts what closed sources are still undoing.
	Cleanup sync.WaitGroup

	// Members are the processes that have not exited, and Trainers those of them that have made a step.
	Members, Trainers map[int32]bool
	// Places outlast their processes, whose last rows come later.
	Places map[int32]job.Place
	// Command and Scheduled are as in the manifest.
	Command   []string
	Scheduled *trace.Job

	// Context is as in the manifest.
	Context map[string]string

	// Facts are those that have been noted, and Processes is how many the job has had.
	Facts     map[Fact]bool
	Processes int64

	// learnt are the processes that have given their own place.
	learnt map[int32]bool
	// unread are the processes whose environment has not been read, with the tries so far.
	unread    map[int32]int
	survivors int
	crowding  float64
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

// NewJob makes one with no process. The caller fills in its first fields.
func NewJob() *Job {
	return &Job{
		MarksOf:  func(int32) steps.Marks { return steps.Marks{} },
		Wake:     make(chan struct{}, 1),
		Members:  map[int32]bool{},
		Trainers: map[int32]bool{},
		Places:   map[int32]job.Place{},
		unread:   map[int32]int{},
		learnt:   map[int32]bool{},
		Context:  map[string]string{},
		Facts:    map[Fact]bool{},
	}
}

// Note records a fact.
func (j *Job) Note(f Fact) { j.Facts[f] = true }

// Has reports whether a fact has been noted.
func (j *Job) Has(f Fact) bool { return j.Facts[f] }

// RemoveScratch removes the directory around Scratch too.
func (j *Job) RemoveScratch() {
	if j.Scratch != "" {
		_ = os.RemoveAll(filepath.Dir(j.Scratch))
	}
	j.Scratch = ""
}

// HadProcess reports whether any process of the job was found.
func (j *Job) HadProcess() bool { return j.Processes > 0 }

// NoteStep is for each row of the steps table.
func (j *Job) NoteStep(pid int32) {
	if j.Members[pid] && !j.Trainers[pid] {
		j.Trainers[pid] = true
		j.crowding = max(j.crowding, crowdingOf(j.Trainers))
	}
	if !j.Has(TookStep) {
		j.Note(TookStep)
		j.adopt(pid)
		j.noteVariables(pid)
	}
}

// CountSurvivors notes the processes that go on after a launched job's recording, if the training may be
// among them. Helpers often outlast a job that has trained, by a moment, and are no loss.
func (j *Job) CountSurvivors() {
	for pid := range j.Members {
		if !j.Attached && (!j.Has(TookStep) || j.Trainers[pid]) && tree.Alive(pid) {
			j.survivors++
		}
	}
}

// Describe says what the process tree showed.
func (j *Job) Describe(m *trace.Manifest) {
	m.Command, m.Job, m.Processes = j.Command, j.Scheduled, j.Processes
	m.Context = maps.Clone(j.Context)
	m.Losses["process_events_lost"] = j.Tree.Lost
	m.Sources["processes"] = "perf events"
	isPolled := j.Tree.Refusal != nil
	if j.Attached || isPolled {
		m.Sources["processes"] = "/proc"
	}
	if isPolled && !j.Attached {
		Lack(m, "short_processes", "processes and libraries in their first second", j.Tree.Refusal.Error(),
			"run as root, or set kernel.perf_event_paranoid to 2 or less")
	}
	if j.survivors > 0 {
		Lack(m, "survivors", "what the job did afterwards",
			fmt.Sprintf("recording ended with %d of its processes still running", j.survivors),
			"have the command wait for its children, or use `gpuprof attach`")
	}
	if j.Has(RecordingOver) && !j.HadProcess() {
		Lack(m, "no_process", "the job on "+m.Host, "no process of the job was found there",
			"none needed if it ran nothing there, or for under a second; "+
				"otherwise check that the scheduler puts jobs in cgroups")
	}
}
