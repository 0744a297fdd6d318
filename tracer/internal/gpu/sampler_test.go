//go:build linux

package gpu

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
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
			s.Change(mapsCUDA)

			awaitFigures(t, s, ourFigures())
			rows := awaitRows(t, s, 2)
			for _, row := range rows {
				if row.UUID != ours.UUID || *row.Name != ours.Name || row.Origin != origin || *row.WorkSource != "nvml gpm" || *row.WorkIntervalNS != row.IntervalNS {
					t.Errorf("row %+v has %v", row, figures(row))
				}
				if row.Time.Before(began) || row.Time.After(time.Now()) || row.Time.Location() != time.UTC || row.Time.Nanosecond()%1000 != 0 {
					t.Errorf("time %v, in a test that began at %v", row.Time, began)
				}
			}
			if gap := rows[1].Time.Sub(rows[0].Time); (gap - time.Duration(rows[1].IntervalNS)).Abs() > time.Microsecond {
				t.Errorf("rows are %v apart, but the second covers %d ns", gap, rows[1].IntervalNS)
			}
			if status := manifestOf(s); status.Sources["gpu"] != "nvml" || *status.Hardware.Driver != "595.00" || len(status.Hardware.Accelerators) != 2 || len(status.Unmeasured) > 0 {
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
	s.Change(mapsCUDA)
	awaitReason(t, s, driver.Everything, "cannot tell which cards")

	if err := os.WriteFile(ours.PIDFile, []byte("4242"), 0o644); err != nil {
		t.Fatal(err)
	}
	awaitRows(t, s, 1)
	s.Change(tree.Change{Kind: tree.Exited, PID: jobPID})
	for _, row := range awaitRows(t, s, 2) {
		if row.UUID != ours.UUID {
			t.Errorf("sampled %s", row.UUID)
		}
	}
	if list := manifestOf(s).Unmeasured; len(list) > 0 {
		t.Errorf("unmeasured = %+v", list)
	}
}

func TestFirstAndLastSamplesDoNotWaitForTheInterval(t *testing.T) {
	t.Parallel()
	opts := options(serveWith(tracertest.NVML(t, ourCard())))
	opts.Interval = time.Hour
	patient := testLimits()
	patient.closeGrace = time.Minute
	s := startWith(t, opts, patient, firstCard)
	awaitRows(t, s, 1)
	time.Sleep(shortestInterval)
	s.Close()
	if last := s.Take(); len(last) != 1 || *last[0].SMActivePct != 69 {
		t.Errorf("Close took %+v, want one last sample", last)
	}
}

func TestJobTooShortToSampleHasAReason(t *testing.T) {
	t.Parallel()
	silent := []string{"sleep", "60"}
	s := startJob(t, silent)
	s.Close()
	awaitReason(t, s, driver.Everything, "ended before the first sample")
}

func TestFullQueueCountsWhatItDrops(t *testing.T) {
	t.Parallel()
	small := defaultLimits
	small.queuedRows = 1
	s := startWith(t, options(serveWith(tracertest.NVML(t, ourCard()))), small, firstCard)
	eventually(t, s, "drop", func() bool { return manifestOf(s).Losses["gpu_samples_dropped"] > 0 })
	if rows := s.Take(); len(rows) != 1 {
		t.Errorf("%d rows were queued", len(rows))
	}
}

func TestWorksUnderBindNow(t *testing.T) {
	t.Parallel()
	env, dir := tracertest.NVML(t, ourCard())
	awaitFigures(t, startJob(t, serveWith(append(env, "LD_BIND_NOW=1"), dir), firstCard), ourFigures())
}

func TestErrorsAreThoseOfTheRun(t *testing.T) {
	t.Parallel()
	ours := ourCard()
	env, dir := tracertest.NVML(t, tracertest.Card{}, ours)
	s := startJob(t, serveWith(env, dir), "CUDA_VISIBLE_DEVICES=1")
	awaitFigures(t, s, ourFigures())
	ours.ECCCorrected, ours.ECCUncorrected, ours.PCIeReplays, ours.RemappedRows, ours.RemapPending = 903, 6, 47, 3, true
	ours.Xids = []int{48, 63, 48}
	tracertest.SetCards(t, env, tracertest.Card{Xids: []int{79}}, ours)

	var corrected, uncorrected, replays int64
	xids, pending := "", 0
	eventually(t, s, "pending remap", func() bool {
		for _, row := range s.Take() {
			corrected, uncorrected, replays, xids = corrected+*row.ECCCorrected, uncorrected+*row.ECCUncorrected, replays+*row.PCIeReplays, xids+*row.Xids
			if *row.RemapState == "pending" && *row.RemappedRows == 3 {
				pending++
			}
		}
		return pending >= 3
	})
	if corrected != 3 || uncorrected != 1 || replays != 7 || xids != "48,63" {
		t.Errorf("ECC %d and %d, %d replays, Xids %q", corrected, uncorrected, replays, xids)
	}
}

func TestCardsWithoutGPMTakeTurnsAtPCIe(t *testing.T) {
	t.Parallel()
	old := tracertest.Card{Fault: tracertest.NoGPM, PCIeRXMiBPerS: 3}
	s := startJob(t, serveWith(tracertest.NVML(t, old, old, old)), "CUDA_VISIBLE_DEVICES=0,1,2")
	read := map[string]int{}
	for _, row := range awaitRows(t, s, 9)[:9] {
		if row.PCIeRXBytesPerS != nil && *row.PCIeRXBytesPerS == 3<<20 {
			read[row.UUID]++
		}
	}
	for _, g := range manifestOf(s).GPUs {
		if read[g.UUID] != 1 || !strings.Contains(g.Sources["pcie_rx_bytes_per_s"], "20 ms") {
			t.Errorf("%s had %d readings in three rounds, from %v", g.UUID, read[g.UUID], g.Sources)
		}
	}
}

func TestNamedCardsMustExist(t *testing.T) {
	t.Parallel()
	command := serveWith(tracertest.NVML(t, ourCard(), tracertest.Card{Fault: tracertest.Lost}))
	patient := testLimits()
	patient.checkTimeout = time.Minute
	for gpus, refused := range map[string]bool{"0": false, "1": false, "all": false, "none": false, "2": true, "0,GPU-x": true, "zero": true} {
		opts := options(command)
		opts.GPUs = gpus
		s, err := start(opts, patient)
		if (err != nil) != refused {
			t.Errorf("--gpus %s: %v", gpus, err)
		}
		if err == nil {
			s.Close()
		}
	}
}
