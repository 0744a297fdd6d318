package main

// This file has the sections on how long gpuprof makes people, jobs and schedulers wait.

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
)

func (b *bench) startAndExit() {
	added := lo.Times(b.scaledCount(21, 5), func(int) float64 {
		// The recorder outlives the command while its probes detach.
		defer time.Sleep(200 * time.Millisecond)
		j := b.prepareCommand("", "true")
		bare := execute(j.command())
		return execute(j.profile("--probes", "ebpf").command()).seconds - bare.seconds
	})
	figures("Start and exit", "Each program that a job starts loads the hook's library.")
	atMost(fmt.Sprint("Added to `true` by `gpuprof run`, median of ", len(added)), duration, medianOf(added), 0.3)
	figure("The most added", duration(slices.Max(added)))
	b.programStarts("true", "500", "/bin/true")
	b.programStarts("python -c pass", "30", b.python, "-c", "pass")
}

// programStarts times a script that starts a short command. args are how often, and then the command.
func (b *bench) programStarts(title string, args ...string) {
	const script = `began=$(date +%s%N); for _ in $(seq $0); do "$@"; done; echo $((($(date +%s%N) - began) / $0))`
	secondsEach := func(j *job) float64 { return decode[float64](execute(j.command()).output) / 1e9 }
	var bare, added []float64
	for i := range b.scaledCount(9, 3) {
		j := b.prepareCommand("", append([]string{"sh", "-c", script}, args...)...)
		bare = append(bare, secondsEach(j))
		added = append(added, secondsEach(j.profile("--probes", "auto"))-bare[i])
	}
	figure(fmt.Sprintf("Added to a script's `%s`, of %s", title, duration(medianOf(bare))), duration(medianOf(added)))
}

func (b *bench) ending() {
	figures("The end of a large job", `Commands that end at the same moment. CPU is the whole machine's until the last
has exited. Sharing a run may cost each twice what a run of its own does, which a growing cost would exceed.`)
	for _, commands := range []int{16, 64, 256} {
		apart, _ := b.endTogether(commands, false)
		shared, took := b.endTogether(commands, true)
		figure(fmt.Sprintf("Time for %d commands in one run", commands), duration(took.Seconds()))
		atMost("CPU for each", duration, shared, 2*apart)
	}
}

func (b *bench) endTogether(commands int, shareRun bool) (cpuSecondsEach float64, took time.Duration) {
	j := b.prepareCommand("")
	input, release, err := os.Pipe()
	check(err)
	defer func() { _, _ = input.Close(), release.Close() }()
	running := lo.Times(commands, func(n int) *process {
		run := lo.Ternary(shareRun, runDir, fmt.Sprint("run", n))
		j.argv = []string{b.gpuprof, "run", "--probes", "off", "--gpus", "none", "--run-id", run, "-o", run,
			"--", "sh", "-c", "echo ready to end; cat"}
		cmd := j.command()
		cmd.Stdin = input
		return b.spawn(cmd, j.path(fmt.Sprint(n, ".log"))).awaitOutput("ready to end\n")
	})
	start, before := time.Now(), machineCPUSeconds()
	check(release.Close())
	for _, p := range running {
		p.wait()
	}
	cpuSecondsEach, took = (machineCPUSeconds()-before)/float64(commands), time.Since(start)
	if shareRun {
		saved := strings.TrimSpace(string(must(os.ReadFile(filepath.Join(j.path(runDir), "report.txt")))))
		require(saved == b.output(b.gpuprof, "report", j.path(runDir)), "report.txt leaves some commands out")
	}
	return cpuSecondsEach, took
}

func machineCPUSeconds() float64 {
	all := must(must(procfs.NewDefaultFS()).Stat()).CPUTotal
	return all.User + all.Nice + all.System
}

func (b *bench) killed() {
	const promised = 10 * time.Second // by docs/format.md
	lost := lo.Times(3, func(int) float64 {
		j := b.prepare(shortSteps).profile().start()
		recorder := helpersOf(j)[0]
		j.work(promised + time.Second + rand.N(4*time.Second))
		check(syscall.Kill(recorder.PID, syscall.SIGKILL))
		killed := time.Now()
		steps, _ := j.recorded()
		j.hangUp()
		last := lo.LastOrEmpty(steps)
		return killed.Sub(last.Start.Add(time.Duration(last.DurationNS))).Seconds()
	})
	figures("A recorder that is killed", "The time from the last step on disk to a SIGKILL at a random moment.")
	atMost("Most lost in three runs", duration, slices.Max(lost), promised.Seconds())
}

func (b *bench) views() {
	j := b.prepare(shortSteps).profile().start()
	server := j.startBeside(b.gpuprof, "serve", "--listen", "127.0.0.1:0", j.path(runDir)).awaitOutput("serving at ")
	_, address, _ := strings.Cut(server.output(), "serving at ")
	metrics := must(url.JoinPath(strings.Fields(address)[0], "metrics"))
	lags := lo.Times(5, func(int) float64 {
		j.work(time.Second + rand.N(time.Second))
		began, done := time.Now(), j.done
		for shownSteps(metrics) < done {
			require(time.Since(began) < timeout, "`serve` never counted %d steps", done)
			// A step that no other follows is held back, in case there is more of it.
			j.take(j.turn)
		}
		return time.Since(began).Seconds()
	})
	figures("Live views", "The time from a step's end until `serve` counts it, while the job goes on.")
	atMost("Median of five", duration, medianOf(lags), 4)
}

var completedSteps = regexp.MustCompile(`(?m)^gpuprof_step_completed_total\{.*\} (\d+)$`)

func shownSteps(metrics string) int {
	response := must(http.Get(metrics))
	defer func() { _ = response.Body.Close() }()
	if found := completedSteps.FindSubmatch(must(io.ReadAll(response.Body))); found != nil {
		return decode[int](string(found[1]))
	}
	return 0
}

// timedHook runs a hook as it is shipped, and notes how many milliseconds that took.
const timedHook = `#!/bin/bash
start=${EPOCHREALTIME/.}
GPUPROF='%s' '%s' --config "${0%%/*}/slurm.toml" --log "${0%%/*}/log"
echo $(((${EPOCHREALTIME/.} - start) / 1000)) >>"$0.ms"
`

func (b *bench) slurmHooks() {
	dir := b.path("slurm")
	// The cluster's user must reach its home.
	check(os.Chmod(b.dir, 0o755))
	check(os.Mkdir(dir, 0o755))
	for name, text := range map[string]string{
		"slurm.toml":  "",
		"task-prolog": "#!/bin/sh\n",
		"prolog":      fmt.Sprintf(timedHook, b.gpuprof, must(filepath.Abs("slurm/prolog.sh"))),
		"epilog":      fmt.Sprintf(timedHook, b.gpuprof, must(filepath.Abs("slurm/epilog.sh"))),
	} {
		check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	cluster := func(args ...string) {
		// The cluster must come down after an interrupt too.
		cmd := exec.Command(must(filepath.Abs("cmd/internal/dev/cluster/slurm.sh")), args...)
		cmd.Env = append(os.Environ(), "DIR="+dir, "SHARED="+b.path("workloads"))
		execute(cmd)
	}
	defer cluster("down")
	cluster("up")
	cluster("on", "ctl", "4242", "sh", "-ec", fmt.Sprintf(`for _ in $(seq %d); do
		srun -N2 sleep 1
		while [ -n "$(squeue -h)" ]; do sleep 0.5; done
	done`, b.scaledCount(15, 3)))

	figures("Slurm's hooks", "What Slurm waits for before and after each job, on a private cluster of two nodes.")
	timed := func(hook string, limit float64) {
		words := strings.Fields(string(must(os.ReadFile(filepath.Join(dir, hook+".ms")))))
		times := lo.Map(words, func(ms string, _ int) float64 { return decode[float64](ms) / 1e3 })
		figure(fmt.Sprintf("The %s, median of %d", hook, len(times)), duration(medianOf(times)))
		atMost("The longest", duration, slices.Max(times), limit)
	}
	timed("prolog", 0.5)
	timed("epilog", 2)
}
