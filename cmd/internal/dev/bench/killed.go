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

func (b *bench) killed() {
	var most time.Duration
	for range 3 {
		most = max(most, b.lostToSIGKILL(killedTarget+time.Second+rand.N(4*time.Second)))
	}
	b.page.heading("A recorder that is killed")
	b.page.text("The time from the last step on disk to a SIGKILL, which comes at a random moment.")
	b.page.table("Most lost in three runs", fmt.Sprint("At most ", killedTarget))
	b.page.row(fmt.Sprintf("%.1f s", most.Seconds()), metIf(most <= killedTarget))
}

func (b *bench) lostToSIGKILL(after time.Duration) time.Duration {
	j := b.startProfiled(workloads[0])
	defer j.close()
	recorder := helpersOf(j)[0]
	j.work(after)
	check(syscall.Kill(recorder.PID, syscall.SIGKILL))
	killed, run := time.Now(), must(trace.Open(j.path(runDir)))
	last := run.Manifests[0].StartedAt
	check(errors.Join(run.Scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			last = step.Start.Add(time.Duration(step.DurationNS))
		}
	})...))
	return killed.Sub(last)
}
