//go:build linux

package gpu

import (
	"maps"
	"os"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestSamplesOurCardAndNotTheNeighbours(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		pids    string
		environ []string
	}{
		"by process list": {pids: "7 8 4242"},
		"by index":        {environ: []string{"CUDA_VISIBLE_DEVICES=1"}},
		"by UUID":         {environ: []string{"CUDA_VISIBLE_DEVICES=GPU-ou"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours := ourCard()
			ours.PIDFile = pidFile(t, test.pids)
			// The neighbour's card kills whoever reads its figures.
			neighbour := tracertest.Card{PIDFile: pidFile(t, "99"), Fault: tracertest.Crash}
			hidden := tracertest.Card{Fault: tracertest.Forbidden}
			began := time.Now()
			s := startJob(t, serveWith(tracertest.NVML(t, hidden, neighbour, ours)), test.environ...)
			s.UsesCUDA(jobPID)

			rows := awaitRows(t, s, 2)
			for _, row := range rows {
				if row.UUID != ours.UUID || *row.Name != ours.Name || row.Origin != origin || !maps.Equal(figures(row), ourFigures()) {
					t.Errorf("row %+v has %v", row, figures(row))
				}
				if row.Time.Before(began) || row.Time.After(time.Now()) || row.Time.Location() != time.UTC || row.Time.Nanosecond()%1000 != 0 {
					t.Errorf("time %v, in a test that began at %v", row.Time, began)
				}
			}
			if gap := rows[1].Time.Sub(rows[0].Time); (gap - time.Duration(rows[1].IntervalNS)).Abs() > time.Microsecond {
				t.Errorf("rows are %v apart, but the second covers %d ns", gap, rows[1].IntervalNS)
			}
			if status := s.Status(); status.Source != "nvml" || *status.Driver != "595.00" || len(status.Unmeasured) > 0 {
				t.Errorf("status %+v", status)
			}
		})
	}
}

func TestCardFoundLateStaysAndWithdrawsTheReason(t *testing.T) {
	t.Parallel()
	ours := ourCard()
	ours.PIDFile = pidFile(t, "")
	s := startJob(t, serveWith(tracertest.NVML(t, tracertest.Card{}, ours)))
	s.UsesCUDA(jobPID)
	awaitReason(t, s, everything, "cannot tell which cards")

	if err := os.WriteFile(ours.PIDFile, []byte("4242"), 0o644); err != nil {
		t.Fatal(err)
	}
	awaitRows(t, s, 1)
	s.RemoveProcess(jobPID)
	for _, row := range awaitRows(t, s, 2) {
		if row.UUID != ours.UUID {
			t.Errorf("sampled %s", row.UUID)
		}
	}
	if list := s.Status().Unmeasured; len(list) > 0 {
		t.Errorf("unmeasured = %+v", list)
	}
}

func TestFirstAndLastSamplesDoNotWaitForTheInterval(t *testing.T) {
	t.Parallel()
	opts := options(serveWith(tracertest.NVML(t, ourCard())))
	opts.Interval = time.Hour
	// The last sample has only 100 ms, which a busy machine may not give it.
	for range 5 {
		s := Start(opts)
		s.AddProcess(jobPID, []string{"CUDA_VISIBLE_DEVICES=0"})
		awaitRows(t, s, 1)
		time.Sleep(shortestInterval)
		s.Close()
		if last := s.Take(); len(last) == 1 && maps.Equal(figures(last[0]), ourFigures()) {
			return
		}
	}
	t.Error("Close took no last sample")
}

func TestJobTooShortToSampleHasAReason(t *testing.T) {
	t.Parallel()
	silent := []string{"sleep", "60"}
	s := startJob(t, silent)
	s.Close()
	awaitReason(t, s, everything, "ended before the first sample")
}

func TestFullQueueCountsWhatItDrops(t *testing.T) {
	t.Parallel()
	small := defaultLimits
	small.queuedRows = 1
	s := start(options(serveWith(tracertest.NVML(t, ourCard()))), small)
	defer s.Close()
	s.AddProcess(jobPID, []string{"CUDA_VISIBLE_DEVICES=0"})
	eventually(t, s, "drop", func() bool { return s.Status().Dropped > 0 })
	if rows := s.Take(); len(rows) != 1 {
		t.Errorf("%d rows were queued", len(rows))
	}
}

func TestWorksUnderBindNow(t *testing.T) {
	command := serveWith(tracertest.NVML(t, ourCard()))
	t.Setenv("LD_BIND_NOW", "1")
	s := startJob(t, command, "CUDA_VISIBLE_DEVICES=0")
	if got := figures(awaitRows(t, s, 1)[0]); !maps.Equal(got, ourFigures()) {
		t.Errorf("figures = %v", got)
	}
}
