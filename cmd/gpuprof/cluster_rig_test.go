//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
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
	shared := installed(t, "GPUPROF_TEST_TORCH", "") + ":" + script(t, "")
	if card := os.Getenv("GPUPROF_TEST_CARD"); card != "" {
		shared += ":" + card + ":" + filepath.Join(card, "../torch-cuda")
	}
	c.env = append(os.Environ(), "DIR="+dir, "SHARED="+shared)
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

func (c *cluster) read(parts ...string) string {
	text, _ := os.ReadFile(c.path(parts...))
	return strings.TrimSpace(string(text))
}

// python is where the cluster's user can run one that has PyTorch.
func (c *cluster) python() string {
	return c.path("shared", filepath.Base(installed(c.t, "GPUPROF_TEST_TORCH", "")), "bin/python")
}

// train gives a command that runs a test script.
func (c *cluster) train(name string) string {
	return c.python() + " " + c.path("shared/testdata", name)
}

// awaitFiles waits until a pattern matches so many files in the user's home.
func (c *cluster) awaitFiles(pattern string, count int) {
	c.t.Helper()
	eventually(c.t, pattern, func() bool {
		found, _ := filepath.Glob(c.path("home", pattern))
		return len(found) >= count
	})
}

// wantPlantedSteps is for a run of planted.py. A busy machine can only add to what that sleeps in each phase.
func (i *invocation) wantPlantedSteps(steps int) {
	i.t.Helper()
	i.wantRows(`SELECT kind, count(*), median(data_ns) >= 20e6, median(forward_ns) >= 10e6, median(backward_ns) >= 30e6,
		median(optimizer_ns) >= 15e6, median(other_ns) >= 6e6 FROM steps GROUP BY kind`,
		fmt.Sprintf("train,%d,true,true,true,true,true", steps))
	i.wantPhasesToAddUp()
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
