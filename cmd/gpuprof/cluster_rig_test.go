//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const trainer, otherUser = 4242, 4243

// cluster is a private scheduler, as cmd/internal/dev/cluster makes them.
type cluster struct {
	t           *testing.T
	dir, script string
	env         []string
}

func newCluster(t *testing.T, scheduler string) *cluster {
	needRoot(t)
	// A test's own directory has too long a name for a socket.
	dir, err := os.MkdirTemp("", "gpuprof-"+scheduler)
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{t: t, dir: dir, script: script(t, "../../internal/dev/cluster/"+scheduler+".sh")}
	c.env = append(os.Environ(), "DIR="+dir, "SHARED="+installed(t, "GPUPROF_TEST_TORCH", "")+":"+script(t, ""))
	t.Cleanup(func() {
		c.do("down")
		_ = os.RemoveAll(dir)
	})
	return c
}

func (c *cluster) command(args ...string) *exec.Cmd {
	command := exec.Command(c.script, args...)
	command.Env = c.env
	return command
}

func (c *cluster) do(args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(string(output(c.t, c.command(args...))))
}

func (c *cluster) path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

// python gives a command that runs a test script where the cluster's user can.
func (c *cluster) python(name string) string {
	return c.path("shared", filepath.Base(installed(c.t, "GPUPROF_TEST_TORCH", "")), "bin/python") + " " + c.path("shared/testdata", name)
}

// runAt gives the helpers of an invocation for a run that the cluster made.
func runAt(t *testing.T, dir string) *invocation {
	i := gpuprof(t, nil)
	if err := os.Symlink(dir, i.runDir()); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(filepath.Join(dir, "report.txt"))
	t.Logf("%s/report.txt:\n%s", dir, saved)
	i.stderr.Write(saved)
	return i
}

type slurmCluster struct {
	*cluster
	// cards are variables that give a process four stand-in cards.
	cards string
}

// startSlurm installs the hook scripts that are shipped, and has each note how long it took.
func startSlurm(t *testing.T) slurmCluster {
	if _, err := exec.LookPath("/usr/sbin/slurmctld"); err != nil {
		tracertest.Skip(t, "%v; `make test` installs it", err)
	}
	var cards []tracertest.Card
	for n := range 4 {
		cards = append(cards, tracertest.Card{UUID: fmt.Sprint("GPU-", n), BusyPct: 90, SMActivePct: 50})
	}
	cards[3].ClockReasons = 0x40 // The first that Slurm gives out is too hot.
	variables, nvml := tracertest.NVML(t, cards...)
	output(t, exec.Command("chmod", "-R", "a+rX", filepath.Dir(nvml)))
	c := slurmCluster{newCluster(t, "slurm"), variables[0] + " " + libraryPath(nvml)[0]}
	for _, hook := range []string{"prolog", "epilog"} {
		writeFiles(t, c.dir, map[string]string{hook: fmt.Sprintf(`#!/bin/bash
start=${EPOCHREALTIME/.}
%s GPUPROF=%s '%s' --config %s --log %s
echo %s $? $(((${EPOCHREALTIME/.} - start) / 1000)) >>%s
`, c.cards, binary, script(t, "../../../slurm/"+hook+".sh"), c.path("slurm.toml"), c.path("log"), hook, c.path("times"))})
	}
	c.giveTasksTheHook(false)
	c.configure("")
	c.do("up")
	return c
}

func (c slurmCluster) with(t *testing.T) slurmCluster {
	c.cluster = new(*c.cluster)
	c.t = t
	c.giveTasksTheHook(false)
	c.configure("")
	return c
}

func (c slurmCluster) giveTasksTheHook(gives bool) {
	text := []byte("#!/bin/sh\n")
	if gives {
		text, _ = os.ReadFile("../../slurm/task-prolog.sh")
	}
	writeFiles(c.t, c.dir, map[string]string{"task-prolog": string(text)})
	output(c.t, exec.Command("chmod", "755", c.path("task-prolog")))
}

func (c slurmCluster) configure(settings string) {
	writeFiles(c.t, c.dir, map[string]string{"slurm.toml": settings})
}

// as gives a shell command of a user's on a host.
func (c slurmCluster) as(uid int, host, script string) *exec.Cmd {
	return c.command("on", host, fmt.Sprint(uid), "sh", "-ec", "export GLOO_SOCKET_IFNAME=eth0 PYTHONDONTWRITEBYTECODE=1\n"+script)
}

func (c slurmCluster) user(script string) string {
	c.t.Helper()
	return strings.TrimSpace(string(output(c.t, c.as(trainer, "ctl", script))))
}

func (c slurmCluster) root(host, script string) string {
	c.t.Helper()
	return strings.TrimSpace(string(output(c.t, c.as(0, host, script))))
}

// submit gives the id of a batch job.
func (c slurmCluster) submit(flags, script string) string {
	c.t.Helper()
	return c.user("sbatch --parsable " + flags + " <<'END'\n#!/bin/sh\n" + script + "\nEND")
}

// settle waits for every job and epilog to end, and checks that they harmed no node and left no process.
func (c slurmCluster) settle() {
	c.t.Helper()
	eventually(c.t, "the jobs to end", func() bool { return c.user("squeue -h") == "" })
	if states := c.user("sinfo -h -p p -o '%D %t'"); states != "2 idle" {
		c.t.Fatalf("the nodes are %s", states)
	}
	eventually(c.t, "gpuprof to be gone", func() bool { return len(c.gpuprofs()) == 0 })
}

// gpuprofs lists the pids and commands of gpuprof's processes in this cluster's cgroups.
func (c slurmCluster) gpuprofs() (found []string) {
	own, _ := os.ReadFile("/proc/" + c.read("ctl.pid") + "/cgroup")
	_, name, _ := strings.Cut(string(own), "gpuprof-test-")
	name, _, _ = strings.Cut(name, "/")
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		groups, _ := os.ReadFile(dir + "/cgroup")
		if program, _ := os.Readlink(dir + "/exe"); program == binary && strings.Contains(string(groups), "gpuprof-test-"+name+"/") {
			command, _ := os.ReadFile(dir + "/cmdline")
			found = append(found, filepath.Base(dir)+" "+strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	return found
}

func (c *cluster) read(parts ...string) string {
	text, _ := os.ReadFile(c.path(parts...))
	return strings.TrimSpace(string(text))
}

func (c slurmCluster) runOf(job string) *invocation {
	return runAt(c.t, c.path("home", "gpuprof-"+job))
}
