//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// openDir is a directory that every user can reach.
func openDir(t *testing.T) string {
	dir := t.TempDir()
	for _, path := range []string{filepath.Dir(dir), dir} {
		if err := os.Chmod(path, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// withinReach lets nobody use the tools and scripts, which may lie in a closed home directory.
// They are mounted elsewhere for this command alone, after which it runs through prefix.
func (i *invocation) withinReach(prefix ...string) *invocation {
	mounts := ""
	for _, dir := range []string{filepath.Dir(installed(i.t, "GPUPROF_TEST_TORCH", "")), script(i.t, "")} {
		place := openDir(i.t)
		mounts += fmt.Sprintf("mount --bind '%s' '%s'\n", dir, place)
		for _, words := range [][]string{i.Args, i.Env} {
			for n := range words {
				words[n] = strings.ReplaceAll(words[n], dir, place)
			}
		}
	}
	i.Dir, i.Args = openDir(i.t), slices.Concat(prefix, i.Args)
	i.Env = append(i.Env, "HOME="+i.Dir, "XDG_CACHE_HOME="+i.Dir, "TORCHINDUCTOR_CACHE_DIR="+i.Dir, "PYTHONDONTWRITEBYTECODE=1")
	afterMounting(i.t, i.Cmd, mounts)
	return i
}

var becomeNobody = []string{"setpriv", "--reuid", fmt.Sprint(nobody), "--regid", fmt.Sprint(nobody), "--clear-groups"}

func (i *invocation) unprivileged() *invocation { return i.withinReach(becomeNobody...) }

func (i *invocation) finish(code int) *invocation {
	i.t.Helper()
	i.start()
	i.wait(code)
	return i
}

// profiler runs a job to a clean end, into the directory "run".
type profiler func(flagsAndCommand ...string) *invocation

// sources says what a run has of the two.
type sources struct{ hook, probes bool }

// throughEachSource runs a test side by side through eBPF alone, through the hook as nobody, and through both as root.
func throughEachSource(t *testing.T, test func(t *testing.T, profile profiler, by sources)) {
	t.Run("as", func(t *testing.T) {
		for name, by := range map[string]sources{"ebpf": {probes: true}, "nobody": {hook: true}, "root": {hook: true, probes: true}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, func(flagsAndCommand ...string) *invocation {
					t.Helper()
					env, said := []string{"GLOO_SOCKET_IFNAME=lo", "HF_HUB_OFFLINE=1"}, "probes = ebpf"
					if !by.hook {
						env = append(env, "GPUPROF_PROBES=ebpf")
					}
					run := gpuprof(t, env, append([]string{"run", "-o", "run"}, flagsAndCommand...)...)
					if by.probes {
						run.withinReach()
					} else {
						said = "probes = python hook"
						run.unprivileged()
					}
					run.finish(0).wantSaid(said)
					return run
				}, by)
			})
		}
	})
}

// installCopy puts gpuprof in a directory of its own, beside a gpuprof-recorder with the least capabilities.
func installCopy(t *testing.T) (launcher, recorder string) {
	needRoot(t)
	dir := openDir(t)
	launcher, recorder = filepath.Join(dir, "gpuprof"), filepath.Join(dir, "gpuprof-recorder")
	output(t, exec.Command("sh", "-ec", `cp "$0" "$1"; cp "$0" "$2"; setcap cap_bpf,cap_perfmon=ep "$2"`, binary, launcher, recorder))
	return launcher, recorder
}

func (i *invocation) from(program string) *invocation {
	i.Path, i.Args[0] = program, program
	return i
}

// asEachUser runs a test side by side as root and as nobody. Its shell scripts have gpuprof on their PATH.
func asEachUser(t *testing.T, test func(t *testing.T, sh func(script string, args ...string) *invocation)) {
	t.Run("as", func(t *testing.T) {
		for user, prefix := range map[string][]string{"root": nil, "nobody": becomeNobody} {
			t.Run(user, func(t *testing.T) {
				t.Parallel()
				test(t, func(script string, args ...string) *invocation {
					env := []string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "GLOO_SOCKET_IFNAME=lo", "XDG_STATE_HOME="}
					return gpuprof(t, env, append([]string{"-ec", script, "sh"}, args...)...).from("/bin/sh").withinReach(prefix...)
				})
			})
		}
	})
}
