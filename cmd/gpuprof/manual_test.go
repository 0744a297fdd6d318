//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// shown is a command in a block of code, or in a step of a workflow.
	shown = regexp.MustCompile(`(?m)^(?:    |\$ |bin/| +- | +(?:- )?run: |)((?:srun |sudo )?(?:gpuprof [a-z-]|duckdb ).*)$`)
	// A synopsis cannot be run, and a cluster, other nodes, root's accounts and a running job's capture have tests of their own.
	unrunnable = regexp.MustCompile(`\[|PHASE=|^srun |^sudo |--ssh|serve|--live|^gpuprof (capture|stacks|compact)|--job|--since`)
	links      = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
)

// trainingScript takes steps with no framework, whatever it is called and given.
const trainingScript = `#!/bin/sh
start=$(date +%s%N)
for n in $(seq 40); do echo "$((start + n * 1000000)) $$ step"; done >"$GPUPROF_MARKS"
sleep 0.05
`

// attachToAJob starts one that lasts until it is being recorded.
const attachToAJob = `touch began
timeout 120 sh -c 'until find . -name "manifest-*" -newer began | grep -q .; do sleep 0.1; done' &
gpuprof attach --pid $!`

func pages(t *testing.T, patterns ...string) map[string]string {
	texts := map[string]string{}
	for _, pattern := range append(patterns, "README.md", "docs/*.md") {
		paths, _ := filepath.Glob("../../" + pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			texts[path] = string(text)
		}
	}
	return texts
}

// commandsIn takes lines from blocks of code alone, since a sentence may begin with gpuprof too.
func commandsIn(page string) (commands []string) {
	fenced := false
	for line := range strings.Lines(page) {
		fenced = fenced != strings.HasPrefix(line, "```")
		if match := shown.FindStringSubmatch(line); match != nil && (fenced || line[0] == ' ') {
			commands = append(commands, match[1])
		}
	}
	return commands
}

func TestTheCommandsThatTheManualShowsRun(t *testing.T) {
	t.Parallel()
	needRoot(t)
	example, traceFile := simulate(t, "--duration", "20s").runDir(), traceOf(t, copyingJob, 1)
	known, ran := names{}, 0
	known.addCommands("", app.Commands)
	for path, page := range pages(t, "docs/examples/ci/*.yml") {
		commands := commandsIn(page)
		for _, command := range commands {
			own := regexp.MustCompile(`gpuprof ((?:slurm )?\w+)(.*?)( -- .*| #.*|$)`).FindStringSubmatch(command + "gpuprof report")
			for _, flag := range regexp.MustCompile(`[ \[]--?([a-z][a-z-]*)`).FindAllStringSubmatch(own[2], -1) {
				if !known[own[1]+" "+flag[1]] {
					t.Errorf("%s: there is no %s in %s", path, flag[0], command)
				}
			}
		}
		// The guide's commands have a test of their own.
		if commands = slices.DeleteFunc(commands, unrunnable.MatchString); len(commands) > 0 && filepath.Base(path) != "guide.md" {
			ran += len(commands)
			t.Run(filepath.Base(path), func(t *testing.T) {
				t.Parallel()
				runAsAReaderWould(t, commands, example, traceFile)
			})
		}
	}
	if ran < 20 {
		t.Errorf("found only %d commands", ran)
	}
}

// runAsAReaderWould has a copy of the example run under each name that the commands read but do not write.
func runAsAReaderWould(t *testing.T, commands []string, example, traceFile string) {
	dir, all := t.TempDir(), strings.Join(commands, "\n")
	setUp := exec.Command("sh", "-ec", `for name in python torchrun train; do echo "$1" >$name; chmod +x $name; done; cp "$2" .`, "sh", trainingScript, script(t, "../../../docs/examples/ci/limits.txt"))
	setUp.Dir = dir
	output(t, setUp)
	for _, name := range []string{"base", "run", "another"} {
		if !regexp.MustCompile(`-o \S*\b` + name + `\b`).MatchString(all) {
			succeed(t, os.CopyFS(filepath.Join(dir, name), os.DirFS(example)))
		}
	}
	output(t, shell(dir, binary+" report --format json another >baseline.json"))
	for _, command := range commands {
		command = strings.NewReplacer("trace.json.gz", traceFile, "traces/", filepath.Dir(traceFile)).Replace(command)
		command = strings.NewReplacer("/scratch/profiles", ".", "/data/imagenet", ".", "gpuprof attach --pid 4242", attachToAJob).Replace(command)
		run := shell(dir, command)
		run.Env = append(os.Environ(), "RUNNER_TEMP=.", "GITHUB_STEP_SUMMARY=summary",
			fmt.Sprintf("PATH=%s:%s:%s:%s", dir, filepath.Dir(binary), installed(t, "GPUPROF_TEST_TOOLS", "bin"), os.Getenv("PATH")))
		// There is no GPU, so check may be unable to tell.
		if said, err := run.CombinedOutput(); err != nil && (!strings.HasPrefix(command, "gpuprof check") || run.ProcessState.ExitCode() == exitUsage) {
			t.Errorf("%s: %v\n%s", command, err, said)
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	all, punctuation := pages(t), regexp.MustCompile(`[^\w -]`)
	for path, page := range all {
		for _, link := range links.FindAllStringSubmatch(page, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			headed := slices.ContainsFunc(strings.Split(all[target], "\n"), func(line string) bool {
				return strings.HasPrefix(line, "#") && strings.ReplaceAll(strings.TrimSpace(punctuation.ReplaceAllString(strings.ToLower(line), "")), " ", "-") == link[2]
			})
			if err != nil || link[2] != "" && !headed {
				t.Errorf("%s: %s leads nowhere", path, link[0])
			}
		}
	}
}
