package guest

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The guest's clock swings between a day fast and a day slow while the job trains, and is put right afterwards.
func (g guest) clockJumps(t *testing.T) {
	const steps = 200
	files, got := g.record(t, `
		jump() { date -s "@$(($(date +%s) + $1))" >/dev/null; }
		date +%s >began
		`+runExactly+`sh -c 'touch started; trainer 2500 `+strconv.Itoa(steps)+`; touch ended; echo done' >printed &
		until [ -e started ]; do sleep 0.1; done
		sleep 2.5
		jump 86400
		until [ -e ended ]; do sleep 0.2; jump -172800; sleep 0.2; jump 172800; done
		wait $!
		jump -86400`)
	if printed := files.read(t, "printed"); printed != "done" || got.Steps.Count != steps {
		t.Errorf("the job printed %q and has %d steps, want done and %d", printed, got.Steps.Count, steps)
	}
	began, _ := strconv.ParseInt(files.read(t, "began"), 10, 64)
	wantUnmoved := func(what string, at time.Time) {
		if since := at.Sub(time.Unix(began, 0)); since < 0 || since > timeout {
			t.Fatalf("%s %v after the run began", what, since)
		}
	}
	run, err := trace.Open(files.path("run"))
	if err != nil {
		t.Fatal(err)
	}
	wantUnmoved("the manifest was updated", run.Manifests[0].UpdatedAt)
	err = errors.Join(run.Scan(func(rows trace.Rows) {
		for _, step := range rows.Steps {
			wantUnmoved("a step starts", step.Start)
			wantUnmoved("a step ends", step.Start.Add(time.Duration(step.DurationNS)))
		}
		for _, sample := range rows.Host {
			wantUnmoved("the host was sampled", sample.Time)
		}
	})...)
	if err != nil {
		t.Fatal(err)
	}
}
