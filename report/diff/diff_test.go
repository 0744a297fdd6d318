package diff_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/diff"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

func TestTheCallAndTheCardsFigureThatChangedAreNamed(t *testing.T) {
	t.Parallel()
	base, run := Demo(t, t.TempDir(), "healthy", 30*time.Second), Demo(t, t.TempDir(), "throttled", 30*time.Second)
	var data bytes.Buffer
	Must(t, diff.Write(&data, diff.Options{Base: base, Run: run, Format: "json"}))
	var got struct {
		Explanation struct{ Phase, Call, GPU string }
	}
	Must(t, json.Unmarshal(data.Bytes(), &got))
	Want(t, "the explanation", fmt.Sprint(got.Explanation), "{gpu_wait cuStreamSynchronize gpu.sm_clock}")
}

func TestTheLedgerGivesTheCauseOfAChange(t *testing.T) {
	t.Parallel()
	base := CardJob{WaitsEvery: 1}.Record(t, t.TempDir())
	for cause, edit := range map[string]func(int64, *Work){
		"input_bound": func(_ int64, w *Work) { w.Data.HostNS += 50 * Ms },
		"compute":     SlowerBackward(50 * Ms),
	} {
		run := CardJob{WaitsEvery: 1, Edit: edit}.Record(t, t.TempDir())
		for sign, opts := range map[float64]diff.Options{1: {Base: base, Run: run}, -1: {Base: run, Run: base}} {
			var data bytes.Buffer
			opts.Format = "json"
			Must(t, diff.Write(&data, opts))
			var got struct {
				Explanation struct{ Cause string }
				Ledger      []struct {
					Name      string
					Base, Run float64
				}
			}
			Must(t, json.Unmarshal(data.Bytes(), &got))
			Want(t, "the cause, and the first row", got.Explanation.Cause+" "+got.Ledger[0].Name, cause+" "+cause)
			WantNear(t, "its change", int64(sign*(got.Ledger[0].Run-got.Ledger[0].Base)), 50*Ms)
		}
	}
}
