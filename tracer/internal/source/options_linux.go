package source

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/owner"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// Options says what to record, and where.
type Options struct {
	// PID is the job's first process. Unless Attach is set, it should not have started its program yet.
	PID int
	// Attach records a job that is running: PID and its descendants or, if it is set, Cgroup.
	Attach bool
	Cgroup string
	// Await, with Attach, has patterns for the cgroups of a scheduler's job, which need not exist
	// yet. Except is the name of one to leave out. Recording then lasts until Stop.
	Await  []string
	Except string
	// AwaitAmong has patterns for the cgroups of any job's containers.
	// One is this job's if its processes have AwaitVariable, as NAME=VALUE.
	AwaitAmong    []string
	AwaitVariable string
	// HookDir, with Await, is where to put the Python hook, for a scheduler to give to the job if it will.
	HookDir string
	// HookSpare is the path at which the launcher will keep a copy of the hook, or is empty.
	HookSpare string
	Job       *trace.Job
	Command   []string
	// User is whose job it is, if Job does not say.
	User     string
	Workload trace.Workload
	Dir      string
	// RunID lets several recorders share Dir. If it is empty, it is random.
	RunID string
	// Placement says what to do if Dir cannot be used.
	Placement Placement
	// MustRun says that nobody is at hand to correct a setting. One that cannot be used is then left out, with a warning.
	MustRun bool
	// Probes is "ebpf", "python", "off", or "auto" for the best that works. Empty is "auto".
	Probes string
	// Phases, Ranges and StepSymbol are as --phase, --range and --step-symbol take them.
	Phases, Ranges []string
	StepSymbol     string
	// Stacks and DeviceTiming are "on" or "off". Empty is "on".
	Stacks, DeviceTiming string
	// OpenMemory, if set, has an ancestor of the job open /proc/PID/mem, which Yama allows no other process to.
	OpenMemory func(pid int32) (*os.File, error) `json:"-"`
	// Capture is as --capture takes it. Empty is "off".
	Capture string
	// Budget is the fraction of any thread's time that probes may take. 0 is 1%.
	Budget float64
	// HangAfter is how long a stall is no hang: 0 to go by the steps, and negative for ever.
	HangAfter time.Duration
	// KeepJournal adds to the run what Replay needs. It is held in memory until the end, so it is for short jobs.
	KeepJournal bool
	// MaxBytes caps the tables, if it is not 0.
	MaxBytes int64
	// GPUs names the job's cards as --gpus does, or is empty to find them.
	GPUs string
	// GPUNumbering, if set, says that the numbers in GPUs are Slurm's.
	GPUNumbering *owner.Numbering
	// DCGMExporter is the address of one, or empty.
	DCGMExporter string
	// These start helpers. The stack sampler calls ServeStacks, and the others wire.Serve.
	// StartHelper's process has no capabilities, and can read dir.
	StartGPUSampler, StartStackSampler wire.Starter                         `json:"-"`
	StartHelper                        func(dir string) (*wire.Conn, error) `json:"-"`
	// OnRows sees every row, and must not change it. Warn gets a line for the user. OnOver is called at each tick
	// once a job that was attached to has ended. All are called from other goroutines, and may be nil.
	OnRows func(trace.Rows) `json:"-"`
	Warn   func(string)     `json:"-"`
	OnOver func()           `json:"-"`
	// Snapshot, if set, is called after the last row, and gives what trace.Run.Snapshot should.
	Snapshot func() []byte `json:"-"`
	// Feed, if set, is called about once a second between calls of OnRows, as report.Summary.Feed should be.
	Feed func(m trace.Manifest, afresh bool) (data []byte, whole bool) `json:"-"`
}

// Placement is for a job that must run whatever its directory holds. With the zero
// value, Start refuses a directory that holds another run or cannot be written.
type Placement struct {
	// Job, if set, has the recorder join a run whose id is that, or starts with that and a dot.
	Job string
	// Fallbacks are tried in turn after Dir. If none will do, the run is not saved.
	Fallbacks []string
	// NewRunID and Recorder are used in place of a random id and name, so that a
	// second Start can take over from one whose process died.
	NewRunID, Recorder string
	Launch             trace.Launch
}

// Refuse gives back the error of a setting that cannot be used. For a job that must run, it warns and gives nil.
func (o Options) Refuse(err error) error {
	if err == nil || !o.MustRun {
		return err
	}
	o.Warn(err.Error() + "; going on without that setting")
	return nil
}

// WithDefaults also checks what no source does.
func (o Options) WithDefaults() (Options, error) {
	o.Probes, o.Budget = cmp.Or(o.Probes, "auto"), cmp.Or(o.Budget, 0.01)
	if o.OnRows == nil {
		o.OnRows = func(trace.Rows) {}
	}
	if o.Warn == nil {
		o.Warn = func(string) {}
	}
	switch {
	case !slices.Contains([]string{"auto", "ebpf", "python", "off"}, o.Probes):
		return o, fmt.Errorf("there is no source %q; use auto, ebpf, python or off", o.Probes)
	case !slices.Contains([]string{"", "on", "off"}, o.Stacks):
		return o, fmt.Errorf("cannot set stacks to %q; use on or off", o.Stacks)
	case !(o.Budget > 0 && o.Budget <= 1):
		return o, fmt.Errorf("cannot use a budget of %v; give a fraction up to 1, such as 0.01", o.Budget)
	}
	return o, nil
}
