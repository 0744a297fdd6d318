//go:build linux && cgo

package main

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func withCards(t *testing.T, cards ...tracertest.Card) []string {
	env, nvml := tracertest.NVML(t, cards...)
	return append(env, libraryPath(nvml)...)
}

// countingReadings is a setting with which a job can wait for its cards to be sampled.
func countingReadings(t *testing.T) string {
	return "STANDIN_NVML_READINGS=" + filepath.Join(t.TempDir(), "readings")
}

// onCards profiles a shell script without probes.
func onCards(t *testing.T, env []string, script string, flags ...string) *invocation {
	t.Helper()
	env = append(slices.Clip(env), countingReadings(t))
	command := slices.Concat([]string{"run", "-o", "run", "--probes", "off"}, flags, []string{"--", "sh", "-c", script})
	return gpuprof(t, env, command...).finish(0)
}

// changeTo is a shell command after which the stand-in has these cards.
func changeTo(t *testing.T, cards ...tracertest.Card) string {
	return fmt.Sprintf(`mv '%s' "$STANDIN_NVML_CARDS"`, tracertest.CardsFile(t, cards...))
}

// afterSamples is a shell command that ends once n more samples, of all cards together, have reached the recorder.
// The one after them has then begun.
func afterSamples(n int) string {
	const readings = `$(wc -c <"$STANDIN_NVML_READINGS")`
	return fmt.Sprintf(`touch "$STANDIN_NVML_READINGS"; n=$((%s + %d)); until [ %[1]s -gt $n ]; do sleep 0.2; done`, readings, n)
}

// wantCards checks keys of each card in the JSON report, by their printed values.
func (i *invocation) wantCards(cards ...string) {
	i.t.Helper()
	gpus := i.report().GPUs
	if len(gpus) != len(cards) {
		i.t.Fatalf("gpus are %v, want %d", gpus, len(cards))
	}
	for n, card := range cards {
		for pair := range strings.SplitSeq(card, ", ") {
			key, want, _ := strings.Cut(pair, "=")
			if got, ok := gpus[n][key]; !ok || fmt.Sprint(got) != want {
				i.t.Errorf("%s of %v is %v, want %s", key, gpus[n]["uuid"], got, want)
			}
		}
	}
}

func TestH100WithTroubles(t *testing.T) {
	t.Parallel()
	card := ourCard
	card.MemoryBusyPct, card.TemperatureC, card.MemoryTemperatureC, card.SMClockMHz, card.ClockReasons = 38, 87, 91, 1100, 0x1|0x40
	card.ECCCorrected, card.PCIeRXMiBPerS, card.PCIeTXMiBPerS, card.NVLinkRXMiBPerS, card.NVLinkTXMiBPerS = 500, 2048, 1, 10240, 20480
	later := card
	later.ECCCorrected, later.ECCUncorrected, later.PCIeReplays, later.RemappedRows, later.RemapPending, later.Xids = 503, 1, 7, 2, true, []int{48}
	run := onCards(t, append(withCards(t, card), "CUDA_VISIBLE_DEVICES=0"), afterSamples(1)+"; "+changeTo(t, later)+"; "+afterSamples(2))
	run.wantCards("work_source=nvml gpm, memory_busy_pct=38, xids=[48], ecc_corrected=3, ecc_uncorrected=1, remapped_rows=2, idle=false, found_by=CUDA_VISIBLE_DEVICES")
	run.wantSaid("Exited 0 after", "Work (nvml gpm)", "peak 87°C (memory 91°C); SMs 1100 MHz", "PCIe 2.00 GiB/s in, 1.00 MiB/s out; NVLink 10.0 GiB/s in, 20.0 GiB/s out",
		"Throttled by hw_thermal for 100% of the time", "Xid 48; 1 uncorrected ECC error; 3 corrected ECC errors; 7 PCIe replays; row remapping pending")
	g := run.report().GPUs[0]
	if watts := g["energy_j"].(float64) / g["sampled_ns"].(float64) * 1e9; math.Abs(watts-350) > 35 {
		t.Errorf("energy comes to %v W, want 350", watts)
	}
}

func TestA100(t *testing.T) {
	t.Parallel()
	a100 := ourCard
	a100.Name, a100.Fault, a100.PowerW, a100.PowerLimitW = "A100", tracertest.NoGPM, 292, 400
	env := append(withCards(t, a100), "CUDA_VISIBLE_DEVICES=0")
	serve := func(t *testing.T, handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		run := onCards(t, env, afterSamples(1))
		run.wantCards("busy_pct=92, sm_active_pct=<nil>, work_source=<nil>")
		run.wantSaid("The only hint of it is power (nvml), at 73% of the limit", "--dcgm-exporter URL")
	})
	t.Run("with an exporter", func(t *testing.T) {
		t.Parallel()
		run := onCards(t, env, afterSamples(7), "--dcgm-exporter", serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, "DCGM_FI_PROF_SM_ACTIVE{UUID=%q} 0.69\nDCGM_FI_PROF_SM_ACTIVE{UUID=\"GPU-other\"} 0.2\n", a100.UUID)
			_, _ = fmt.Fprintf(w, "DCGM_FI_PROF_DRAM_UTIL_RATIO{UUID=%q} 0.27%09d\n", a100.UUID, time.Now().UnixMilli()%1e5)
		}))
		run.wantCards("busy_pct=92, sm_active_pct=69, dram_active_pct=27, sm_occupancy_pct=<nil>, work_source=dcgm-exporter")
		run.wantSaid("Busy (nvml)", "Work (dcgm-exporter)", "add DCGM_FI_PROF_SM_OCCUPANCY, DCGM_FI_PROF_PIPE_TENSOR_ACTIVE to its counters file")
	})
	t.Run("with an exporter that has not refreshed", func(t *testing.T) {
		t.Parallel()
		run := onCards(t, env, afterSamples(4), "--dcgm-exporter", serve(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, "DCGM_FI_PROF_SM_ACTIVE{UUID=%q} 0.05\n", a100.UUID)
		}))
		run.wantCards("busy_pct=92, sm_active_pct=<nil>")
		run.wantSaid("no reading from wholly within the job")
	})
	t.Run("with an exporter that hangs", func(t *testing.T) {
		t.Parallel()
		run := onCards(t, env, afterSamples(6), "--dcgm-exporter", serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		run.wantRows("SELECT count(busy_pct) >= 5, count(sm_active_pct) FROM gpu", "true,0")
		run.wantSaid("no answer in time")
	})
}

func TestMIGInstance(t *testing.T) {
	t.Parallel()
	parent := ourCard
	parent.Instances = []tracertest.Card{
		{UUID: "MIG-theirs", GPUInstance: 1, SMActivePct: 99},
		{UUID: "MIG-ours", Name: "Our H100 MIG 1g.10gb", GPUInstance: 2, SMActivePct: 12, MemoryUsedBytes: 1000},
	}
	run := onCards(t, withCards(t, parent), "CUDA_VISIBLE_DEVICES=MIG-ours sh -c '"+afterSamples(2)+"'; true")
	run.wantCards("uuid=MIG-ours, parent_uuid=GPU-aaaa1111, sm_active_pct=12, memory_peak_bytes=1000, busy_pct=<nil>, power_w=<nil>, energy_j=<nil>, temperature_c=<nil>, throttled=<nil>")
	run.wantSaid("MIG-ours 1g.10gb - 12%", "under MIG these exist only for the whole card")
}

func TestGB10(t *testing.T) {
	t.Parallel()
	run := onCards(t, withCards(t, tracertest.Card{Name: "NVIDIA GB10", Fault: tracertest.Unified, BusyPct: 96, PowerW: 41}), afterSamples(1), "--gpus", "all")
	run.wantCards("busy_pct=96, power_w=41, power_limit_w=<nil>, memory_peak_bytes=<nil>, memory_total_bytes=<nil>, ecc_corrected=<nil>, pcie_rx_bytes_per_s=<nil>")
	run.wantSaid("41/- W", "Work, which is how much of the card those kernels used, was not measured", "power limit, GPU memory,", "not supported on this card")
}

func TestOldDriver(t *testing.T) {
	t.Parallel()
	env, nvml := tracertest.NVMLWithout(t, "nvmlGpm*; *Mig*; *Remapped*; *EventReasons; *Fabric*; *MemoryInfo_v2; *RemoteDeviceType", ourCard)
	run := onCards(t, append(env, libraryPath(nvml)...), afterSamples(1), "--gpus", "0")
	run.wantCards("busy_pct=92, sm_active_pct=<nil>, remapped_rows=<nil>, throttled=map[]")
	run.wantSaid("too old for GPM counters", "remapped rows: the NVIDIA driver is too old")
}

func TestACardThatFailsMidRunCostsOnlyItsLaterSamples(t *testing.T) {
	t.Parallel()
	for fault, said := range map[tracertest.Fault]string{
		tracertest.Lost:  "the card is lost",
		tracertest.Crash: "the GPU sampler crashed",
		tracertest.Hang:  "NVML hung for 10s",
	} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			failed, changed := ourCard, neighboursCard
			failed.Fault, changed.BusyPct = fault, 11
			job := afterSamples(2) + "; " + changeTo(t, failed, changed) + "; " + afterSamples(4) + "; echo done"
			run := onCards(t, withCards(t, ourCard, neighboursCard), job, "--gpus", "0,1")
			run.wantCards("busy_pct=92", "uuid=GPU-bbbb2222")
			run.wantSaid("later GPU samples (GPU-aaaa1111): " + said)
			run.wantRows("SELECT DISTINCT uuid FROM gpu WHERE busy_pct = 11", "GPU-bbbb2222")
			// It held up no other source: the host was sampled after the failure, and during a hang.
			run.wantRows(`SELECT count(*) > 0 FROM host WHERE time
				BETWEEN (SELECT max(time) FROM gpu WHERE busy_pct = 92) AND (SELECT max(time) FROM gpu)`, "true")
			if fault == tracertest.Hang {
				run.wantRows(`SELECT count(*) > 0 FROM host, (SELECT lag(time) OVER (ORDER BY time) AS a, time AS b FROM gpu)
					WHERE host.time BETWEEN a + INTERVAL 3 SECOND AND b - INTERVAL 3 SECOND`, "true")
			}
			if !run.report().Complete || run.stdout.String() != "done\n" {
				t.Error("the job or its run did not finish")
			}
		})
	}
}

func TestRanksIdleCardsAndSharedOnes(t *testing.T) {
	t.Parallel()
	pids := t.TempDir()
	card := func(name string, busy float64) tracertest.Card {
		return tracertest.Card{UUID: "GPU-" + name, BusyPct: busy, PIDFile: filepath.Join(pids, name)}
	}
	env := append(withCards(t, card("first", 90), card("second", 80), card("spare", 0), card("theirs", 70)), "CUDA_VISIBLE_DEVICES=0,1,2,3", "PIDS="+pids)
	// This test's own process stands for the other job.
	for _, name := range []string{"second", "theirs"} {
		if err := os.WriteFile(filepath.Join(pids, name), fmt.Appendln(nil, os.Getpid()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	run := onCards(t, append(env, "RANK_JOB="+afterSamples(16)), `RANK=0 sh -c "$RANK_JOB" & echo $! >>"$PIDS/second"
		RANK=1 sh -c "$RANK_JOB" & echo $! >>"$PIDS/first"; wait`)
	run.wantCards("uuid=GPU-second, ranks=[0], shared=true, found_by=process list", "uuid=GPU-first, ranks=[1], shared=false", "uuid=GPU-spare, ranks=[], idle=true")
	run.wantSaid("Allocated and idle: GPU-spare.", "Shared with another job, whose use is in these figures: GPU-second (rank 0).")
}

func TestGPUsFlag(t *testing.T) {
	t.Parallel()
	env := append(withCards(t, neighboursCard, ourCard), "CUDA_VISIBLE_DEVICES=0")
	onCards(t, env, afterSamples(1), "--gpus", "GPU-aaaa").wantCards("uuid=GPU-aaaa1111, found_by=--gpus")
	onCards(t, append(env, "GPUPROF_GPUS=none"), "sleep 0.5").wantCards()
	for flag, said := range map[string]string{
		"--gpus=2": "2 matches no card", "--gpus=0-1": `cannot use "0-1"`, "--dcgm-exporter=ftp://user:secret@localhost": "not an HTTP address",
	} {
		run := gpuprof(t, env, "run", flag, "--", "touch", "started")
		run.start()
		run.wait(exitNotStarted)
		run.wantSaid(said)
		if left, _ := os.ReadDir(run.Dir); len(left) > 0 || strings.Count(run.stderr.String(), "\n") != 1 || strings.Contains(run.stderr.String(), "secret") {
			t.Errorf("%s left %v and said %q", flag, left, &run.stderr)
		}
	}
}

// The card idles through start-up and each wait for data, and works in each forward pass.
func TestSamplesGoToSteadyStepsAndLongPhases(t *testing.T) {
	t.Parallel()
	idle := tracertest.Card{UUID: ourCard.UUID, BusyPct: 2, SMActivePct: 1}
	env := append(withCards(t, idle), "CUDA_VISIBLE_DEVICES=0", countingReadings(t))
	run := profile(t, env, "--", python(t), script(t, "long_phases.py"), tracertest.CardsFile(t, idle), tracertest.CardsFile(t, ourCard))
	run.wantRows("SELECT DISTINCT name, gpu_busy_pct, gpu_sm_active_pct FROM spans WHERE step > 0 AND name IN ('data', 'forward', 'optimizer') AND (duration_ns > 1e9 OR name = 'optimizer') ORDER BY 1",
		"data,2.0,1.0", "forward,92.0,69.0", "optimizer,NULL,NULL")
	run.wantRows("SELECT bool_and(gpu_busy_pct BETWEEN 25 AND 70) FROM steps WHERE step > 0", "true")
	run.wantSaid("mean over steady steps", "data 2%/1%, forward 92%/69%.", "J a step")
	if busy := run.report().GPUs[0]["busy_pct"].(float64); busy < 35 || busy > 60 {
		t.Errorf("busy is %v%%, want about half of 92%%", busy)
	}
}
