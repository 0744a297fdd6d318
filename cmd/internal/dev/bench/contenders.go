package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// contender is a way to run a workload. Its functions may be nil.
type contender struct {
	name, title string
	// A rival's slowdown is plain from one short bout.
	rival       bool
	needsPython bool
	// One that is gpuprof has its run checked, and one that is judged is held to the target.
	isGpuprof, isJudged bool
	// arrange changes how the job starts.
	arrange func(*bench, *launch)
	// attach starts a profiler on the running job. Its output must match proof once it has ended.
	attach func(*bench, *job) *process
	proof  *regexp.Regexp
}

const (
	noiseFloor = "bare"
	subject    = "gpuprof"
)

var contenders = []contender{
	{name: noiseFloor, title: "bare again"},
	{name: subject, title: "gpuprof", isGpuprof: true, isJudged: true, arrange: profiledWith()},
	{name: "user", title: "gpuprof, no privilege", isGpuprof: true, isJudged: true, arrange: (*bench).unprivileged},
	{name: "ebpf", title: "gpuprof, eBPF alone", isGpuprof: true, needsPython: true, arrange: profiledWith("--probes", "ebpf")},
	{name: "torch.profiler", title: "torch.profiler", rival: true, needsPython: true, arrange: func(_ *bench, l *launch) {
		l.env["BENCH_TORCH_PROFILER"] = "1"
	}},
	{
		name:        "py-spy",
		title:       "py-spy record",
		rival:       true,
		needsPython: true,
		attach:      (*bench).attachPySpy,
		proof:       regexp.MustCompile(`Samples: [1-9]`),
	},
	{
		name:    "bpftrace",
		title:   "bpftrace, always on",
		rival:   true,
		arrange: (*bench).privateTorch,
		attach:  (*bench).attachBpftrace,
		proof:   regexp.MustCompile(`@hits: [1-9]`),
	},
}

func profiledWith(flags ...string) func(*bench, *launch) {
	return func(b *bench, l *launch) { b.profile(l, flags...) }
}

// unprivileged leaves gpuprof no capability, as an ordinary user has none. It keeps the user, who can read this Python.
func (b *bench) unprivileged(l *launch) {
	b.profile(l)
	l.argv = append([]string{"setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"}, l.argv...)
	l.isBlind = true
}

func (b *bench) attachPySpy(j *job) *process {
	argv := []string{b.pySpy, "record", "--pid", strconv.Itoa(j.pid()), "--format", "raw", "--output", j.path("py-spy.txt")}
	if j.ranks > 1 {
		argv = append(argv, "--subprocesses")
	}
	return b.startProfiler(j, "Sampling process", argv...)
}

const libtorch = "libtorch_cpu.so"

// privateTorch gives a job its own copy of PyTorch's library. bpftrace's probes
// trap in every process that maps a file, and it takes at most one pid.
func (b *bench) privateTorch(l *launch) {
	if !l.trains() {
		return
	}
	const findTorch = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
	shared := must(filepath.EvalSymlinks(filepath.Join(b.output(b.python, "-c", findTorch), "lib", libtorch)))
	l.env["LD_PRELOAD"] = b.path(libtorch)
	l.env["LD_LIBRARY_PATH"] += ":" + filepath.Dir(shared)
	if _, err := os.Stat(b.path(libtorch)); err != nil {
		b.copyFile(b.path(libtorch), shared)
	}
}

// attachBpftrace times every launch, and only counts the starts of PyTorch's
// ranges and backward passes, which is less than phases would need.
func (b *bench) attachBpftrace(j *job) *process {
	script := `interval:ms:100 /!@ready/ { @ready = 1; printf("attached\n"); }`
	if j.launches() {
		script += fmt.Sprintf(`
uprobe:%[1]s:cuLaunchKernel { @start[tid] = nsecs; }
uretprobe:%[1]s:cuLaunchKernel /@start[tid]/ { @ns = hist(nsecs - @start[tid]); @hits = count(); }`, j.path(libcuda))
	}
	if j.trains() {
		script += fmt.Sprintf(`
uprobe:%[1]s:_ZN5torch8autograd8profiler25record_function_enter_new* { @hits = count(); }
uprobe:%[1]s:_ZN5torch8autograd6Engine7executeE* { @backward = count(); }`, b.path(libtorch))
	}
	return b.startProfiler(j, "attached\n", b.bpftrace, "-B", "line", "-e", script)
}

// startProfiler waits until the profiler prints ready.
func (b *bench) startProfiler(j *job, ready string, argv ...string) *process {
	p := spawn(b.command(argv...), j.path("profiler.log"))
	for deadline := time.After(timeout); !strings.Contains(p.output(), ready); {
		select {
		case <-p.exited:
			check(p.explain(errors.New("ended before it had attached")))
		case <-deadline:
			_ = p.stop(os.Kill)
			check(p.explain(errors.New("never attached")))
		case <-time.After(50 * time.Millisecond):
		}
	}
	return p
}

// detach ends an attached profiler, and fails if it saw nothing.
func (c contender) detach(profiler *process) {
	check(profiler.stop(os.Interrupt))
	if !c.proof.MatchString(profiler.output()) {
		check(profiler.explain(errors.New("recorded nothing")))
	}
}
