package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

// contender is a way to run a workload. Its functions may be nil.
type contender struct {
	name, title string
	// A rival's slowdown is plain from one short bout.
	rival       bool
	needsPython bool
	// One that is judged is held to the target.
	isJudged bool
	// arrange changes how the job starts.
	arrange func(*job)
	// attach starts a profiler on the running job. It must have recorded something by the time that it has ended.
	attach func(*job) *process
}

const (
	noiseFloor = "bare"
	subject    = "gpuprof"
)

var bareAgain = contender{name: noiseFloor, title: "bare again"}

var contenders = []contender{
	bareAgain,
	{name: subject, title: "gpuprof", isJudged: true, arrange: profiledWith()},
	{name: "user", title: "gpuprof, no privilege", isJudged: true, arrange: unprivileged},
	{name: "ebpf", title: "gpuprof, eBPF alone", needsPython: true, arrange: profiledWith("--probes", "ebpf")},
	{name: "torch.profiler", title: "torch.profiler", rival: true, needsPython: true, arrange: withTorchProfiler},
	{name: "py-spy", title: "py-spy record", rival: true, needsPython: true, attach: attachPySpy},
	{name: "bpftrace", title: "bpftrace, always on", rival: true, arrange: privateTorch, attach: attachBpftrace},
}

func profiledWith(flags ...string) func(*job) { return func(j *job) { j.profile(flags...) } }

func withTorchProfiler(j *job) { j.env["BENCH_TORCH_PROFILER"] = "1" }

// unprivileged leaves gpuprof no capability, as an ordinary user has none. It stays root, who can read this Python.
func unprivileged(j *job) {
	setpriv := []string{"setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"}
	j.argv, j.isBlind = append(setpriv, j.profile().argv...), true
}

func attachPySpy(j *job) *process {
	pid := strconv.Itoa(j.cmd.Process.Pid)
	argv := []string{j.bench.pySpy, "record", "--pid", pid, "--format", "raw", "--output", j.path("py-spy.txt")}
	if j.isDistributed {
		argv = append(argv, "--subprocesses")
	}
	return j.startBeside(argv...).awaitOutput("Sampling process")
}

const libtorch = "libtorch_cpu.so"

// privateTorch gives a job its own copy of PyTorch's library. bpftrace's probes
// trap in every process that maps a file, and it takes at most one pid.
func privateTorch(j *job) {
	if !j.trains() {
		return
	}
	const findTorch = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
	b := j.bench
	shared := must(filepath.EvalSymlinks(filepath.Join(b.output(b.python, "-c", findTorch), "lib", libtorch)))
	j.env["LD_PRELOAD"] = b.path(libtorch)
	j.env["LD_LIBRARY_PATH"] += ":" + filepath.Dir(shared)
	if _, err := os.Stat(b.path(libtorch)); err != nil {
		b.copyFile(b.path(libtorch), shared)
	}
}

// attachBpftrace times every launch, and only counts the starts of PyTorch's
// ranges and backward passes, which is less than phases would need.
func attachBpftrace(j *job) *process {
	script := `interval:ms:100 /!@ready/ { @ready = 1; printf("attached\n"); }`
	if j.launches() {
		script += fmt.Sprintf(`
uprobe:%[1]s:cuLaunchKernel { @start[tid] = nsecs; }
uretprobe:%[1]s:cuLaunchKernel /@start[tid]/ { @ns = hist(nsecs - @start[tid]); @hits = count(); }`, j.path(libcuda))
	}
	if j.trains() {
		script += fmt.Sprintf(`
uprobe:%[1]s:_ZN5torch8autograd8profiler25record_function_enter_new* { @hits = count(); }
uprobe:%[1]s:_ZN5torch8autograd6Engine7executeE* { @backward = count(); }`, j.bench.path(libtorch))
	}
	return j.startBeside(j.bench.bpftrace, "-B", "line", "-e", script).awaitOutput("attached\n")
}

// recordedSome matches what py-spy and bpftrace say at the end, unless they saw nothing.
var recordedSome = regexp.MustCompile(`(Samples|@hits): [1-9]`)

func detach(profiler *process) {
	_ = profiler.cmd.Process.Signal(os.Interrupt)
	profiler.wait()
	profiler.require(recordedSome.MatchString(profiler.output()), "recorded nothing")
}
