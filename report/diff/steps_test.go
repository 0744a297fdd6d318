package diff_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/diff"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type changes struct {
	Clock       string
	Explanation struct{ Phase, Function any }
	Readings    []struct{ Base, Run float64 }
}

func compared(t *testing.T, base, run string) (text string, c changes) {
	write := func(format string) string {
		var out strings.Builder
		Must(t, diff.Write(&out, diff.Options{Base: base, Run: run, Format: format, Workload: trace.Workload{TokensPerStep: new(91.0)}}))
		return out.String()
	}
	Must(t, json.Unmarshal([]byte(write("json")), &c))
	return write("text"), c
}

func TestEachRowIsOnOneClock(t *testing.T) {
	t.Parallel()
	slower := SlowerBackward(30 * Ms)
	for name, c := range map[string]struct {
		base, run CardJob
		clock     string
		phase     any
		says      []string
	}{
		"both on the GPU's": {CardJob{}, CardJob{SampledEvery: 5, Edit: slower}, "device", "backward", []string{
			"On the GPU's clock, the median step went from 91.0 ms to 121 ms", "and backward by +30.0 ms.",
			"device_forward 30.0 ms 30.0 ms", "device_backward 60.0 ms 90.0 ms", "host_step.p50 2.00 ms 2.00 ms",
			" backward 500 µs 500 µs",
		}},
		"no phases on it": {
			CardJob{WaitsEvery: 1, SampledEvery: Never}, CardJob{WaitsEvery: 1, SampledEvery: Never, Edit: slower},
			"device", "gpu_wait", []string{"and gpu_wait by +30.0 ms on the host."},
		},
		"one on the host's": {
			CardJob{WaitsEvery: 1, Clocks: HostWithEBPF}, CardJob{WaitsEvery: 1, Edit: slower}, "host", "gpu_wait",
			[]string{"The median step went from 91.0 ms to 121 ms", "compared on the host's clock", "tokens_per_s 1000 752.1"},
		},
		"cannot tell": {CardJob{Clocks: HostWithHook}, CardJob{}, "", nil, []string{
			"Cannot tell which run is faster", "would hide a change", "--device-timing on",
			"tokens_per_s - 1000 step.p50 - 91.0 ms", "host_step.p50 2.00 ms 2.00 ms",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			text, got := compared(t, c.base.Record(t, t.TempDir()), c.run.Record(t, t.TempDir()))
			WantPhrases(t, text, c.says...)
			Want(t, "the clock", got.Clock, c.clock)
			Want(t, "the phase", got.Explanation.Phase, c.phase)
		})
	}
}

func TestALineIsBlamedOnlyIfItsPhaseGrewOnTheHostToo(t *testing.T) {
	t.Parallel()
	record := func(edit func(int64, *Work)) string {
		rows := CardJob{Steps: 200, WaitsEvery: 1, Clocks: BothClocks, Edit: edit}.Rows()
		rows.Stacks = []trace.Stack{Stack("data", "running", "main load:3"), Stack("gpu_wait", "running", "main log:9")}
		return Record(t, t.TempDir(), Manifest("node1"), rows)
	}
	base := record(nil)
	text, _ := compared(t, base, record(func(_ int64, w *Work) { w.Data.HostNS += 50 * Ms }))
	WantPhrases(t, text, "and data by +50.0 ms. Time in `load` at train.py:3 changed by +50.0 ms")
	_, got := compared(t, base, record(SlowerBackward(50*Ms)))
	Want(t, "the line that only waits", got.Explanation.Function, nil)
}

func TestEveryReadingIsCompared(t *testing.T) {
	t.Parallel()
	record := func(value int64) string {
		return Record(t, t.TempDir(), Manifest("node1"), WithEveryReading(CardJob{}.Rows(), value))
	}
	text, got := compared(t, record(10), record(30))
	WantPhrases(t, text, "step.gpu_lag.mean 10 ns 30 ns")
	rows := got.Readings
	for column := range new(trace.Readings).EachReading() {
		Want(t, "the mean and the greatest of "+column, rows[0].Base+rows[0].Run+rows[1].Base+rows[1].Run, 80)
		rows = rows[2:]
	}
}
