//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// puppetStatus is how testdata/puppet.c exits.
const puppetStatus = 7

// drill is a profiled testdata/puppet.c, with an account of what it was told to do.
type drill struct {
	*invocation
	orders  *os.File
	printed string
	// echo is what the job should have printed, and steps how many it has taken.
	echo  string
	steps int
	// saved is how many steps were on disk before the fault.
	saved int
}

// drillKit is what all drills share.
type drillKit struct{ puppet, cudaDir string }

// prepare has the whole budget, so that counts are exact on a busy machine. wrappers come before the job.
func (k drillKit) prepare(t *testing.T, wrappers ...string) *drill {
	args := append(append([]string{"--budget", "100%", "--hang-after", "never", "--"}, wrappers...), k.puppet)
	return &drill{invocation: profiling(t, libraryPath(k.cudaDir), args...), printed: filepath.Join(t.TempDir(), "stdout")}
}

func (d *drill) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

// launch gives the job a file for its output, so that the test can follow it, and an orphan can keep it.
func (d *drill) launch() *drill {
	stdin, orders, err := os.Pipe()
	d.must(err)
	stdout, err := os.Create(d.printed)
	d.must(err)
	d.Stdin, d.Stdout, d.orders = stdin, stdout, orders
	d.start()
	_, _ = stdin.Close(), stdout.Close()
	d.t.Cleanup(func() { _ = orders.Close() })
	return d
}

// underWay starts the job, and returns once its probes are live and steps are on disk.
func (d *drill) underWay() *drill {
	d.t.Helper()
	d.launch().stepUntilProbed()
	return d
}

// stepUntilProbed takes steps until a new one is on disk with a wait that only the probes can have seen.
func (d *drill) stepUntilProbed() {
	d.t.Helper()
	before := d.steps
	eventually(d.t, "a probed step on disk", func() bool {
		d.step(1)
		time.Sleep(100 * time.Millisecond)
		rows := stepsOnDisk(d.runDir())
		d.saved = len(rows)
		return d.saved > before && rows[d.saved-1].GPUWaitNS != nil && *rows[d.saved-1].GPUWaitNS > 0
	})
}

func stepsOnDisk(dir string) (steps []trace.Step) {
	if run, err := trace.Open(dir); err == nil {
		run.Scan(func(rows trace.Rows) { steps = append(steps, rows.Steps...) })
	}
	return steps
}

func (d *drill) tell(order string) {
	d.t.Helper()
	_, err := fmt.Fprintln(d.orders, order)
	d.must(err)
}

// do returns once the job has carried out the order.
func (d *drill) do(order string) {
	d.t.Helper()
	d.tell(order)
	d.echo += order + "\n"
	eventually(d.t, "the job to do "+order, func() bool { return len(d.jobOutput()) >= len(d.echo) })
}

func (d *drill) step(n int) {
	d.t.Helper()
	d.do("steps " + strconv.Itoa(n))
	d.steps += n
}

func (d *drill) jobOutput() string {
	text, _ := os.ReadFile(d.printed)
	return string(text)
}

// end lets the job finish, and requires its own exit status and output.
func (d *drill) end() {
	d.t.Helper()
	_ = d.orders.Close()
	d.wait(puppetStatus)
	d.wantOwnOutput()
}

func (d *drill) wantDeathBy(signal syscall.Signal) {
	d.t.Helper()
	if d.wait(-1); d.ProcessState.Sys().(syscall.WaitStatus).Signal() != signal {
		d.t.Errorf("ended with %v, want %v", d.ProcessState, signal)
	}
	d.wantOwnOutput()
}

func (d *drill) wantOwnOutput() {
	d.t.Helper()
	if got := d.jobOutput(); got != d.echo {
		d.t.Errorf("the job printed %q, want %q", got, d.echo)
	}
}

// wantKept requires that DuckDB and `report` read the same steps, each once, and no fewer than were saved.
func (d *drill) wantKept(complete bool) jsonReport {
	d.t.Helper()
	report := d.report()
	if n := report.Steps.Count; n < d.saved || n > d.steps || report.Complete != complete {
		d.t.Errorf("%d steps and complete is %v, want %d to %d and %v", n, report.Complete, d.saved, d.steps, complete)
	}
	d.wantRows("SELECT count(*), count(DISTINCT (pid, step)) FROM steps", fmt.Sprintf("%d,%[1]d", report.Steps.Count))
	return report
}

func (d *drill) wantNothingLost() {
	d.t.Helper()
	if report := d.wantKept(true); report.Steps.Count != d.steps || len(report.Losses) > 0 {
		d.t.Errorf("%d of %d steps, with losses %v", report.Steps.Count, d.steps, report.Losses)
	}
}

// wantProbed requires that the probes saw each of n steps, and counted no launch twice.
func (d *drill) wantProbed(first, n int) {
	d.t.Helper()
	d.wantRows(fmt.Sprintf("SELECT count(*) FROM steps WHERE synchronized AND step - %d BETWEEN 0 AND %d", first, n-1), strconv.Itoa(n))
	if launches := int(d.report().call("cuLaunchKernel").Count); launches < n || launches > d.steps {
		d.t.Errorf("%d launches in %d steps", launches, d.steps)
	}
}

// wantAllStepsPrinted is for a report that was made from memory.
func (d *drill) wantAllStepsPrinted() {
	d.t.Helper()
	d.wantSaid(fmt.Sprintf(" %d steps", d.steps))
}

func (d *drill) recorder() int { return d.child("gpuprof recorder") }

// suspend stops a process until resume is called or the test ends.
func (d *drill) suspend(pid int) (resume func()) {
	process, err := os.FindProcess(pid)
	d.must(err)
	d.must(process.Signal(syscall.SIGSTOP))
	resume = func() { _ = process.Signal(syscall.SIGCONT) }
	d.t.Cleanup(resume)
	return resume
}

// mountOnDir gives gpuprof's working directory a file system of its own.
func (d *drill) mountOnDir(arguments ...string) {
	output(d.t, exec.Command("mount", append(arguments, d.Dir)...))
	d.t.Cleanup(func() { _ = syscall.Unmount(d.Dir, syscall.MNT_DETACH) })
}

func (i *invocation) wantNotSaid(phrase string) {
	i.t.Helper()
	if containsWords(i.stderr.String(), phrase) {
		i.t.Errorf("standard error has %q", phrase)
	}
}

// containsWords overlooks where lines were broken.
func containsWords(text, phrase string) bool {
	return strings.Contains(strings.Join(strings.Fields(text), " "), phrase)
}
