package findings_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// hookedJob is a PyTorch job with 100 ms steps on an A100, which has no counters. The host waits for 47 ms of each.
type hookedJob struct {
	busy float64
	// settings are the hook's, as in "torch.compiled=true", and the "flops" of each step's float32 products.
	settings string
	step     func(*trace.Step)
	card     func(*trace.GPU)
}

func (j hookedJob) summary() *report.Summary {
	context := map[string]string{"version.python": "3.13", "version.torch": "2.10", "cuda.capability": "8.0", "cuda.sms": "108"}
	for setting := range strings.FieldsSeq(j.settings) {
		key, value, _ := strings.Cut(setting, "=")
		context[key] = value
	}
	return Planted{
		Context: context,
		Card: func(_ int64, g *trace.GPU) {
			if g.BusyPct, g.SMClockMHz, g.SMActivePct, g.TensorActivePct = &j.busy, new(1410.0), nil, nil; j.card != nil {
				j.card(g)
			}
		},
		Step: func(row *trace.Step) {
			row.Launches, row.Synchronizes, row.SynchronizeNS = new(int64(900)), new(int64(1)), new(47*Ms)
			flops, _ := strconv.ParseInt(context["flops"], 10, 64)
			row.FP32MatmulFLOPs = &flops
			if row.BackwardCalls = 1; j.step != nil {
				j.step(row)
			}
			var ns int64
			for _, phase := range row.Phases() {
				if phase.NS != nil {
					ns += *phase.NS
				}
			}
			// The card's phases are the host's, but that it spends the host's wait on the backward pass.
			row.DeviceDurationNS, row.DeviceOtherNS, row.GPULagNS = &ns, new(int64(0)), new(int64(0))
			row.DeviceDataNS, row.DeviceForwardNS = row.DataNS, row.ForwardNS
			row.DeviceBackwardNS = new(*row.BackwardNS + *row.GPUWaitNS)
			if row.DeviceOptimizerNS == nil {
				row.DeviceOptimizerNS = row.OptimizerNS
			} else {
				*row.DeviceBackwardNS -= *row.DeviceOptimizerNS
			}
		},
	}.Summary()
}

// At 1,410 MHz an A100 does 19.5 TFLOPS in float32, so this is 30 ms at its peak.
const fp32Products = "flops=585000000000 "

func TestWhyTheCardIsSlow(t *testing.T) {
	t.Parallel()
	on := func(busy float64, settings string) *report.Summary {
		return hookedJob{busy: busy, settings: settings}.summary()
	}
	with := func(busy float64, settings string, edit func(*trace.Step)) *report.Summary {
		return hookedJob{busy: busy, settings: settings, step: edit}.summary()
	}
	updating := func(ns int64) func(*trace.Step) { return func(row *trace.Step) { row.DeviceOptimizerNS = &ns } }
	freeing := func(row *trace.Step) {
		row.AllocatorNS, row.SynchronizeNS, row.SegmentsFreed, row.AllocatorRetries = new(47*Ms), nil, new(int64(9)), new(int64(1))
	}
	searchingUntil := func(last int64) func(*trace.Step) {
		return func(row *trace.Step) {
			if row.CuDNNSearchNS = new(int64(0)); row.Step == 0 {
				row.CuDNNSearchNS = new(9 * Sec)
			} else if row.Step <= last {
				row.CuDNNSearchNS, row.SynchronizeNS = new(40*Ms), new(7*Ms)
			}
		}
	}
	const benchmark = "torch.cudnn_benchmark=true"
	wantRules(t, map[string]rule{
		// It may be twice as long as at the peak, and a sixteenth of that would stay.
		"no_tensor_cores":  {on(99, fp32Products), on(99, fp32Products+"torch.tf32_matmul=true"), 56_250 * Us, 0},
		"costly_optimizer": {with(99, "", updating(40*Ms)), with(99, "", updating(25*Ms)), 40 * Ms, 0},
		"allocator_churn":  {with(80, "", freeing), with(97, "", freeing), 19 * Ms, 0},
		"cudnn_search":     {with(99, benchmark, searchingUntil(999)), with(99, benchmark, searchingUntil(0)), 40 * Ms, 0},
		"debug_setting":    {on(70, "torch.launch_blocking=true"), on(70, "torch.distributed_debug=INFO"), 29 * Ms, 0},
		// A host that waits for 5 ms could hide no more than that.
		"too_many_syncs": {on(70, ""), with(70, "", func(row *trace.Step) {
			row.GPUWaitNS, row.SynchronizeNS, row.ForwardNS = new(5*Ms), new(5*Ms), new(64*Ms)
		}), 29 * Ms, 0},
	})
}

func TestTheAdviceIsTheChangeThatTheJobCanMake(t *testing.T) {
	t.Parallel()
	inOptimizer := func(row *trace.Step) {
		row.GPUWaitNS, row.SynchronizeNS, row.OptimizerNS, row.Launches = new(int64(0)), nil, new(47*Ms), new(int64(9000))
	}
	inForward := func(row *trace.Step) { inOptimizer(row); row.ForwardNS, row.OptimizerNS = new(68*Ms), new(Ms) }
	kernels := func(has, best string) string { return "optimizer.kernels=" + has + " optimizer.best_kernels=" + best }
	tensorCores := func(pct float64) func(*trace.GPU) {
		return func(g *trace.GPU) { g.SMActivePct, g.TensorActivePct = new(95.0), &pct }
	}
	for name, c := range map[string]struct {
		job             hookedJob
		id, says, lacks string
	}{
		"fusable":   {hookedJob{50, kernels("each_tensor", "fused"), inOptimizer, nil}, "launch_bound", "fused=True", "compile"},
		"unfusable": {hookedJob{50, kernels("each_tensor", "foreach"), inOptimizer, nil}, "launch_bound", "foreach=True", "fused"},
		"fused":     {hookedJob{50, kernels("fused", "fused"), inOptimizer, nil}, "launch_bound", "", "fused"},
		"offloaded": {hookedJob{50, "optimizer.on_card=false", inOptimizer, nil}, "host_bound", "", "fused"},
		"eager":     {hookedJob{50, "", inForward, nil}, "launch_bound", "torch.compile", "fused"},
		"compiled":  {hookedJob{50, "torch.compiled=true", inForward, nil}, "launch_bound", "CUDA graphs", "compile"},
		"pinned": {
			hookedJob{70, "", func(row *trace.Step) { row.PinnedCopyNS, row.SynchronizeNS = new(47*Ms), nil }, nil},
			"too_many_syncs", "non_blocking=True", "pin_memory",
		},
		"V100":         {hookedJob{99, fp32Products + "cuda.capability=7.0 torch.tf32_matmul=true", nil, nil}, "no_tensor_cores", "float16", "TF32"},
		"P100":         {hookedJob{99, fp32Products + "cuda.capability=6.0", nil, nil}, "", "", ""},
		"few products": {hookedJob{99, "flops=195000000000", nil, nil}, "", "", ""},
		"convolutions": {hookedJob{99, "torch.fp32_conv_flops=585000000000", nil, nil}, "no_tensor_cores", "cudnn.allow_tf32", "matmul"},
		"default convolutions": {
			hookedJob{99, "torch.fp32_conv_flops=585000000000 torch.tf32_conv=true", nil, nil}, "", "", "",
		},
		"on tensor cores after all": {hookedJob{99, fp32Products, nil, tensorCores(90)}, "", "", ""},
		"overridden":                {hookedJob{99, fp32Products + "env.NVIDIA_TF32_OVERRIDE=0", nil, nil}, "no_tensor_cores", "Unset", "torch."},
	} {
		found := FiguresOf(t, c.job.summary()).Findings
		switch {
		case c.id == "" && len(found) == 0:
		case len(found) != 1 || found[0].ID != c.id:
			t.Errorf("%s: want only %q in %+v", name, c.id, found)
		case !strings.Contains(found[0].Advice, c.says) || strings.Contains(found[0].Advice, c.lacks):
			t.Errorf("%s is told: %s", name, found[0].Advice)
		}
	}
}
