package tracer

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/marks"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const stepsFigure = "steps and phases"

func lack(m *trace.Manifest, what, why, remedy string) {
	m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{What: what, Why: why, Remedy: remedy})
}

// describeSteps says where steps came from, and explains whatever they lack.
func (r *Recorder) describeSteps(m *trace.Manifest) {
	var heard marks.Status
	if r.marks != nil {
		heard = r.marks.Status()
	}
	r.explainEarlyEnd(m)
	r.describeProbes(m)
	r.describeMarks(m, heard)
	explained := slices.ContainsFunc(m.Unmeasured, func(u trace.Unmeasured) bool { return strings.HasPrefix(u.What, "steps") })
	if r.hooksTorch && r.sawTorch && !heard.Hooked && !explained {
		lack(m, stepsFigure, "the job loaded PyTorch without the Python hook, as under python -E or -I, or in a container with its own /tmp",
			"leave PYTHONPATH as gpuprof sets it, or run gpuprof inside the container")
	} else if !r.trained && !explained {
		r.explainNoSteps(m, heard)
	}

	built := r.builder.Stats()
	if built.ForeignFetches > 0 && !r.marksPhase("data") {
		lack(m, "waits for prefetched batches", "they were fetched on another thread, so a wait for one counts as forward",
			"name the function that waits, with --phase data=MODULE:FUNCTION")
	}
	if built.ForeignMarks > 0 {
		lack(m, fmt.Sprintf("%d marked steps or evaluations", built.ForeignMarks), "they ran on another thread than the one followed", "mark them as named ranges, which any thread may have")
	}
	if built.BackgroundSaves > 0 && !r.hooksTorch && !r.marksPhase("checkpoint") {
		lack(m, "the stall for asynchronous checkpoints", "they were written on another thread, and staging one leaves no mark",
			"add --phase checkpoint=torch.distributed.checkpoint:async_save, or the job's own function")
	}
}

// explainEarlyEnd is for a job that may never have come to run, or to train.
func (r *Recorder) explainEarlyEnd(m *trace.Manifest) {
	if r.manifest.Processes == 0 && r.stopped {
		lack(m, "the job on "+m.Host, "no process of the job was found there",
			"none needed if it ran nothing there, or for under a second; otherwise check that the scheduler puts jobs in cgroups")
	}
	// A shell cannot be shown the job's own PYTHONPATH. Polling may have missed a short-lived one.
	mayHaveShell := r.sawShell || r.tree.Refusal != nil
	exitedWithError := failed(m.Exit) && m.Exit.Code != nil
	if exitedWithError && !r.trained && mayHaveShell && r.usesHook() && os.Getenv("PYTHONPATH") == "" {
		lack(m, "a job that failed before its first step",
			"gpuprof set PYTHONPATH for its hook, so a script's default such as ${PYTHONPATH:-$PWD} did not apply",
			"if the job relies on that, export PYTHONPATH before `gpuprof run`, or use --probes off")
	}
}

func (r *Recorder) marksPhase(name string) bool {
	return slices.ContainsFunc(r.phases, func(p pyhook.Phase) bool { return p.Name == name })
}

func (r *Recorder) explainNoSteps(m *trace.Manifest, heard marks.Status) {
	switch {
	case r.sawWrapper:
		lack(m, stepsFigure, "the job ran `gpuprof run`, and was not probed twice", "read the report of that run")
	case r.sawSrun && !r.sawTorch && r.opts.Await == nil:
		lack(m, stepsFigure, "srun starts its tasks elsewhere, out of this gpuprof's sight", "put srun first: `srun gpuprof run -- python train.py`")
	case r.manifest.Processes == 0:
	case r.sawTorch && r.opts.Attach && r.opts.Await == nil:
		lack(m, stepsFigure, "the job finished no whole step while it was recorded", "record it for longer")
	case r.sawTorch:
		lack(m, stepsFigure, "the job loaded PyTorch and finished no step", "let it run through a backward pass and an update, or mark its step with --phase")
	case heard.Taken > 0:
		lack(m, stepsFigure, "the job's marks ended no step", "send a step mark after each, or use --phase step=MODULE:FUNCTION")
	default:
		lack(m, stepsFigure, "no process of the job loaded PyTorch", "for another framework, use --phase, --step-symbol or marks")
	}
}

func (r *Recorder) describeProbes(m *trace.Manifest) {
	if r.probes == nil {
		what, why, remedy := "steps, phases and call latencies", "probes were turned off", "leave out --probes "+r.opts.Probes
		if r.noProbes != nil {
			why, remedy = explainNoProbes(r.noProbes)
		}
		if r.hooksTorch {
			m.Sources["probes"], what = "python hook", "call latencies, gpu_wait and comm"
			if why = "they need eBPF, and " + why; r.noProbes == nil {
				why = "they need eBPF"
			}
		}
		lack(m, what, why, remedy)
		return
	}
	status := r.probes.Status()
	m.Sources["probes"] = fmt.Sprintf("ebpf (%s)", r.probes.Mechanism())
	m.Losses["events_lost"], m.Losses["calls_lost"] = status.RecordsLost, status.CallsLost
	m.Losses["processes_probed_late"] = status.ProbedLate
	m.DeviceMemory = append(m.DeviceMemory, status.DeviceMemory...)
	m.Overhead = trace.Overhead{
		BudgetPct: new(100 * r.opts.Budget), ProbePct: new(100 * status.Cost.Mean),
		PeakProbePct: new(100 * status.Cost.Peak), UnsampledPct: new(100 * status.Cost.Unsampled),
	}
	m.Unmeasured = append(m.Unmeasured, status.Unmeasured...)
}

func (r *Recorder) describeMarks(m *trace.Manifest, heard marks.Status) {
	if r.noMarks != nil {
		lack(m, "the job's own marks", r.noMarks.Error(), "set TMPDIR to a writable directory")
	}
	if r.marks == nil {
		return
	}
	m.TotalSteps = heard.TotalSteps
	m.Losses["marks_malformed"], m.Losses["marks_flooding"], m.Losses["marks_overflows"] = heard.Malformed, heard.Flooding, heard.Overflows
	m.Losses["marks_unpaired"] += heard.Unpaired
	if len(r.phases) > 0 {
		m.Sources["marks"] = "--phase"
	} else if heard.Taken > 0 && !heard.Hooked {
		m.Sources["marks"] = "the job"
	}
	if heard.CostShare != nil {
		share := 100 * *heard.CostShare
		if m.Overhead.ProbePct != nil {
			share += *m.Overhead.ProbePct
		}
		m.Overhead.ProbePct = &share
	}
	if heard.Malformed > 0 {
		lack(m, "malformed marks", "the first, "+heard.FirstMalformed, "send lines of TIME PID MARK, as docs/marks.md says")
	}
	for _, why := range heard.Unhooked {
		lack(m, stepsFigure, why, "use a stock PyTorch 2, or mark the loop with --phase")
	}
	for number, phase := range r.phases {
		if why, refused := heard.Refused[int64(number)]; refused {
			lack(m, "--phase "+phase.String(), why, "name a plain function or a Class.method")
		} else if !slices.Contains(heard.Called, int64(number)) {
			lack(m, "--phase "+phase.String(), "no call to that function was seen", "check its name and module, where the script is __main__, and that no compiled code calls it")
		}
	}
}
