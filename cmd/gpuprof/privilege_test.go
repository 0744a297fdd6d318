//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const (
	noCapabilities = "CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\nCapAmb:\t0000000000000000\n"
	// The job shows its own capabilities and then, while it waits for its input to end, lets the test see the others'.
	showsItself = `id -u; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status; touch ready; cat; exec "$@"`
)

// wantFullReportWithNothingLent runs a job that gpuprof should probe as nobody, on a stand-in card.
func wantFullReportWithNothingLent(t *testing.T, arrange func(*invocation), flags ...string) {
	env, nvml := tracertest.NVML(t, ourCard)
	cuda := tracertest.CUDA(t, false)
	env = append(append(env, libraryPath(nvml, cuda)...), "CUDA_VISIBLE_DEVICES=0", "GPUPROF_CAPTURE=5:7")
	run := gpuprof(t, env, append(append([]string{"run", "-o", "run"}, flags...), "--", "sh", "-c", showsItself, "sh", python(t), script(t, "device_loop.py"), "threads", "12")...)
	output(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(nvml), filepath.Dir(cuda)))
	arrange(run)
	gate, _ := run.StdinPipe()
	run.start()
	eventually(t, "the job", func() bool { _, err := os.Stat(filepath.Join(run.Dir, "ready")); return err == nil })
	run.touch("run/.capture-request") // A file that the user wrote is for the helper to read.
	eventually(t, "the helper to drop its capabilities", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", run.child("gpuprof helper")))
		return strings.Contains(string(status), "CapPrm:\t0000000000000000")
	})
	for _, pid := range []int{run.Process.Pid, run.child("/proc/"), run.child("gpuprof helper")} {
		if status := output(t, exec.Command("grep", "-E", "^Cap(Prm|Eff|Amb)", fmt.Sprintf("/proc/%d/status", pid))); string(status) != noCapabilities {
			t.Errorf("the launcher, the GPU sampler or the helper has\n%s", status)
		}
	}
	// The recorder is the user's process too, and the user must not get at its capabilities.
	peek := exec.Command("head", "-c0", fmt.Sprintf("/proc/%d/mem", run.child("gpuprof recorder")))
	peek.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if said, _ := peek.CombinedOutput(); !strings.Contains(string(said), "Permission denied") {
		t.Errorf("the user can open the recorder's memory: %s", said)
	}
	_ = os.Remove(filepath.Join(run.runDir(), ".capture-request"))
	_ = gate.Close()
	run.wait(0)
	run.wantSaid("Captured 2 steps from step 5")
	if got := run.stdout.String(); got != fmt.Sprintln(nobody)+noCapabilities {
		t.Errorf("the job was\n%s", got)
	}
	if report := run.report(); report.Steps.Count != 12 || report.call("cuLaunchKernel").Count != 96 || len(report.GPUs) != 1 {
		t.Errorf("%+v, want 12 steps, 96 launches and a card", report)
	}
	if others := output(t, exec.Command("find", run.runDir(), "!", "-uid", fmt.Sprint(nobody), "-o", "-gid", "0")); len(others) > 0 {
		t.Errorf("these are not the user's:\n%s", others)
	}
}

func TestACopyWithCapabilitiesRecordsForAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	launcher, _ := installCopy(t)
	wantFullReportWithNothingLent(t, func(run *invocation) { run.from(launcher).unprivileged() })

	doctor := doctorJSON(t, nil).from(launcher).asNobody().survey(0).Nodes[0]
	doctor.wantCapability(t, "calls", "true", "gpuprof-recorder")
}

func TestUserFlagRunsTheJobAndOwnsTheFilesAsThatUser(t *testing.T) {
	t.Parallel()
	wantFullReportWithNothingLent(t, func(run *invocation) { run.withinReach() }, "--user", "nobody")

	// Root could write here, and follow this link.
	run := gpuprof(t, nil, "run", "--user", "nobody", "-o", "link", "--", "true").withinReach()
	closed := t.TempDir()
	if err := os.Symlink(closed, filepath.Join(run.Dir, "link")); err != nil {
		t.Fatal(err)
	}
	run.finish(exitNotStarted).wantSaid("permission denied")
	if written, _ := os.ReadDir(closed); len(written) > 0 {
		t.Errorf("it wrote %v", written)
	}
}

func TestTheCopyServesOnlyAsARecorderOfItsCallersProcesses(t *testing.T) {
	t.Parallel()
	launcher, recorder := installCopy(t)
	for _, args := range []string{"run -- touch ran", "gpu-sampler", "doctor", "recorder extra"} {
		gpuprof(t, nil, strings.Fields(args)...).from(recorder).asNobody().finish(exitUsage).wantSaid("serves only as the recorder")
	}
	roots, own := startJob(t, exec.Command("sleep", "3600")), exec.Command("sleep", "3600")
	own.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	attach := func(args ...string) *invocation {
		return gpuprof(t, nil, append([]string{"attach", "-o", "run", "--probes", "ebpf", "--duration", "0.5s"}, args...)...).from(launcher).asNobody()
	}
	attach("--pid", fmt.Sprint(roots)).finish(exitUsage).wantSaid("not this user's own")

	// Anyone can make a directory that looks like a cgroup.
	forged := openDir(t)
	writeFiles(t, forged, map[string]string{"cgroup.procs": fmt.Sprintln(roots, startJob(t, own))})
	output(t, shell(forged, "chmod a+r *"))
	if said := attach("--cgroup", forged).finish(0).stdout.String(); !strings.Contains(said, "1 process on") {
		t.Errorf("it should have recorded only the user's own:\n%s", said)
	}
}

func TestACopyThatFailsCostsOnlyTheProbes(t *testing.T) {
	t.Parallel()
	launcher, recorder := installCopy(t)
	output(t, exec.Command("sh", "-ec", `cp /bin/false "$0"; setcap cap_bpf=ep "$0"`, recorder))
	gpuprof(t, nil, "run", "-o", "run", "--", "true").from(launcher).asNobody().finish(0).wantSaid("cannot use "+recorder, "probes = python hook")
}
