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
