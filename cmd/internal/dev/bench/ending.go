package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// endingTarget bounds the cost of a command that shares a run, over that of one alone. A cost that grew with the crowd would pass it.
const endingTarget = 2

func (b *bench) ending() {
	b.page.heading("The end of a large job")
	b.page.text("Commands that end at the same moment, in one run and in a run each. CPU is the whole machine's until the last has exited.")
	b.page.table("Commands", "CPU each, apart", "CPU each, one run", "Time, one run", fmt.Sprint("At most ", endingTarget, " times"))
	for _, commands := range []int{16, 64, 256} {
		apart, _ := b.endTogether(commands, false)
		shared, took := b.endTogether(commands, true)
		each := func(seconds float64) string { return fmt.Sprintf("%.0f ms", 1e3*seconds/float64(commands)) }
		b.page.row(commands, each(apart), each(shared), fmt.Sprintf("%.1f s", took.Seconds()), metIf(shared <= endingTarget*apart))
	}
}

func (b *bench) endTogether(commands int, shareRun bool) (cpuSeconds float64, took time.Duration) {
	l := b.prepare(workload{ranks: 1})
	input, release, err := os.Pipe()
	check(err)
	defer func() { _, _ = input.Close(), release.Close() }()
	var running []*exec.Cmd
	for n := range commands {
		run := fmt.Sprint("run", n)
		if shareRun {
			run = runDir
		}
		l.argv = []string{b.gpuprof, "run", "--probes", "off", "--gpus", "none", "--run-id", run, "-o", run, "--", "sh", "-c", "echo; cat"}
		cmd := b.commandFor(l)
		cmd.Stdin = input
		output := must(cmd.StdoutPipe())
		check(cmd.Start())
		must(bufio.NewReader(output).ReadString('\n'))
		running = append(running, cmd)
	}
	start, before := time.Now(), machineCPUSeconds()
	err = release.Close()
	for _, cmd := range running {
		err = errors.Join(err, cmd.Wait())
	}
	cpuSeconds, took = machineCPUSeconds()-before, time.Since(start)
	check(err)
	if shareRun {
		saved := must(os.ReadFile(filepath.Join(l.path(runDir), "report.txt")))
		if strings.TrimSpace(string(saved)) != b.output(b.gpuprof, "report", l.path(runDir)) {
			failf("report.txt is not of all %d commands", commands)
		}
	}
	return cpuSeconds, took
}

func machineCPUSeconds() float64 {
	all := must(must(procfs.NewDefaultFS()).Stat()).CPUTotal
	return all.User + all.Nice + all.System
}
