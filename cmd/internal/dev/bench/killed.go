package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// killedTarget is what docs/format.md promises.
const killedTarget = 10 * time.Second

func (b *bench) killed() error {
	var most time.Duration
	for range 3 {
		lost, err := b.lostToSIGKILL(killedTarget + time.Second + rand.N(4*time.Second))
		if err != nil {
			return err
		}
		most = max(most, lost)
	}
	b.page.heading("A recorder that is killed")
	b.page.text("The time from the last step on disk to a SIGKILL, which comes at a random moment.")
	b.page.table("Most lost in three runs", fmt.Sprint("At most ", killedTarget))
	b.page.row(fmt.Sprintf("%.1f s", most.Seconds()), metIf(most <= killedTarget))
	return nil
}

func (b *bench) lostToSIGKILL(after time.Duration) (time.Duration, error) {
	j, err := b.startProfiled(workloads[0])
	if err != nil {
		return 0, err
	}
	defer j.close()
	h, err := helpersOf(j)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(j.work(after), syscall.Kill(h[0].PID, syscall.SIGKILL)); err != nil {
		return 0, err
	}
	killed := time.Now()
	run, err := trace.Open(j.path(runDir))
	if err != nil {
		return 0, err
	}
	last := run.Manifests[0].StartedAt
	damage := run.Scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			last = step.Start.Add(time.Duration(step.DurationNS))
		}
	})
	return killed.Sub(last), errors.Join(damage...)
}
