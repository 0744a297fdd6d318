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

func (b *bench) ending() error {
	b.page.heading("The end of a large job")
	b.page.text("Commands that end at the same moment, in one run and in a run each. CPU is the whole machine's until the last has exited.")
	b.page.table("Commands", "CPU each, apart", "CPU each, one run", "Time, one run", fmt.Sprint("At most ", endingTarget, " times"))
	for _, commands := range []int{16, 64, 256} {
		apart, _, err := b.endTogether(commands, false)
		if err != nil {
			return err
		}
		shared, took, err := b.endTogether(commands, true)
		if err != nil {
			return err
		}
		each := func(seconds float64) string { return fmt.Sprintf("%.0f ms", 1e3*seconds/float64(commands)) }
		b.page.row(commands, each(apart), each(shared), fmt.Sprintf("%.1f s", took.Seconds()), metIf(shared <= endingTarget*apart))
	}
	return nil
}

func (b *bench) endTogether(commands int, shareRun bool) (cpuSeconds float64, took time.Duration, err error) {
	l, err := b.prepare(workload{ranks: 1})
	if err != nil {
		return 0, 0, err
	}
	input, release, err := os.Pipe()
	if err != nil {
		return 0, 0, err
	}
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
		output, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err == nil {
			_, err = bufio.NewReader(output).ReadString('\n')
		}
		if err != nil {
			return 0, 0, err
		}
		running = append(running, cmd)
	}
	start, before := time.Now(), machineCPUSeconds()
	err = release.Close()
	for _, cmd := range running {
		err = errors.Join(err, cmd.Wait())
	}
	cpuSeconds, took = machineCPUSeconds()-before, time.Since(start)
	if shareRun {
		saved, _ := os.ReadFile(filepath.Join(l.path(runDir), "report.txt"))
		whole, failure := b.output(b.gpuprof, "report", l.path(runDir))
		if failure != nil || strings.TrimSpace(string(saved)) != whole {
			err = errors.Join(err, failure, fmt.Errorf("report.txt is not of all %d commands", commands))
		}
	}
	return cpuSeconds, took, err
}

func machineCPUSeconds() float64 {
	fs, _ := procfs.NewDefaultFS()
	stat, _ := fs.Stat()
	return stat.CPUTotal.User + stat.CPUTotal.Nice + stat.CPUTotal.System
}
