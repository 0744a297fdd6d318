//go:build linux

package gpu

import (
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func splitCard() tracertest.Card {
	parent := ourCard()
	parent.Instances = []tracertest.Card{
		{UUID: "MIG-theirs", GPUInstance: 1, SMActivePct: 99, MemoryUsedBytes: 9 << 30},
		{
			UUID: "MIG-ours", Name: "Stand-in H100 MIG 1g.10gb", GPUInstance: 7, MemoryUsedBytes: 1 << 30, MemoryTotalBytes: 10 << 30,
			SMActivePct: 12, SMOccupancyPct: 3, TensorActivePct: 4, DRAMActivePct: 5,
		},
	}
	return parent
}

var instanceFigures = columns{
	"sm_active_pct": 12.0, "sm_occupancy_pct": 3.0, "tensor_active_pct": 4.0, "dram_active_pct": 5.0,
	"memory_used_bytes": int64(1 << 30), "memory_total_bytes": int64(10 << 30), "xids": "",
}

func TestMIGInstanceHasItsOwnFiguresAndNoneOfItsParents(t *testing.T) {
	t.Parallel()
	for name, variable := range map[string]string{
		"by UUID": "CUDA_VISIBLE_DEVICES=MIG-ours", "by its old name": "CUDA_VISIBLE_DEVICES=MIG-GPU-ours/7/0",
		"by a container's index": "NVIDIA_VISIBLE_DEVICES=0:1", "by process list, given the parent": firstCard,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			parent := splitCard()
			if variable == firstCard {
				parent.PIDFile = pidFile(t, "4242")
				parent.Instances[1].PIDFile = parent.PIDFile
			}
			s := startJob(t, serveWith(tracertest.NVML(t, parent)), variable)
			for _, row := range awaitRows(t, s, 3) {
				if wrong := differences(figures(row), instanceFigures); row.UUID != "MIG-ours" || wrong != nil {
					t.Errorf("%s: %q", row.UUID, wrong)
				}
			}
			status := manifestOf(s)
			if len(status.GPUs) != 1 || *status.GPUs[0].ParentUUID != "GPU-ours" || len(status.Unmeasured) != 1 || !strings.Contains(status.Unmeasured[0].Why, "MIG") {
				t.Errorf("status %+v", status)
			}
		})
	}
}

func TestComputeInstanceDoesNotGetItsSiblingsWork(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func([]tracertest.Card){
		"a sibling in sight": func(instances []tracertest.Card) { instances[0].GPUInstance, instances[0].ComputeInstance = 7, 1 },
		"a hidden sibling":   func(instances []tracertest.Card) { instances[1].Name = "Stand-in H100 MIG 1c.3g.40gb" },
	} {
		parent := splitCard()
		change(parent.Instances)
		s := startJob(t, serveWith(tracertest.NVML(t, parent)), "CUDA_VISIBLE_DEVICES=MIG-ours")
		if wrong := differences(figures(awaitRows(t, s, 1)[0]), columns{"xids": ""}); wrong != nil {
			t.Errorf("%s: %q", name, wrong)
		}
	}
}

func TestMIGInstanceHasItsOwnXidsAndTheWholeCards(t *testing.T) {
	t.Parallel()
	parent := splitCard()
	env, dir := tracertest.NVML(t, parent)
	s := startJob(t, serveWith(env, dir), "CUDA_VISIBLE_DEVICES=MIG-ours")
	awaitRows(t, s, 1)
	parent.Xids, parent.Instances[0].Xids, parent.Instances[1].Xids = []int{63}, []int{13}, []int{31}
	tracertest.SetCards(t, env, parent)
	var row trace.GPU
	eventually(t, s, "Xid", func() bool {
		for _, row = range s.Take() {
			if *row.Xids != "" {
				return true
			}
		}
		return false
	})
	if *row.Xids != "63,31" {
		t.Errorf("Xids %q", *row.Xids)
	}
}
