package ledger

import (
	"cmp"
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Why matrix work uses no tensor cores. With no reason, TF32 is not allowed for products.
const (
	Convolutions Reason = "convolutions"
	// OnlyFP16 is for a card from before Ampere, whose tensor cores take neither TF32 nor bf16.
	OnlyFP16 Reason = "only fp16"
	// Overridden says that NVIDIA_TF32_OVERRIDE forbids TF32.
	Overridden Reason = "overridden"
)

const (
	// Matrix work counts if it needs leastMatrixShare of a step at the card's peak, of which it gets leastEfficiency.
	leastMatrixShare, leastEfficiency = 0.15, 0.5
	// Tensor cores are up to mostTensorSpeedup times as fast.
	mostTensorSpeedup = 16
	// No card has a faster clock.
	fastestMHz = 3000
	// Where the operations are hidden, counters show it if tensor cores are active for under idleTensorPct of the time,
	// and the model has leastWeights in float32.
	idleTensorPct, leastWeights = 1, 1e6
)

// fullPrecision is for float32 matrix work that is kept from the tensor cores. The hook has counted it.
func fullPrecision(a *account) {
	var major, minor int
	// Volta, of compute capability 7.0, was the first to have tensor cores.
	if _, err := fmt.Sscanf(a.Context["cuda.capability"], "%d.%d", &major, &minor); err != nil || major < 7 {
		return
	}
	flopsOf := func(operation string) float64 {
		if major >= 8 && a.isOn("torch.tf32_"+operation) {
			return 0
		}
		return a.number("torch.fp32_"+operation+"_flops") * max(a.Steps.Passes, 1)
	}
	products, convolutions := flopsOf("matmul"), flopsOf("conv")
	atPeakNS := (products + convolutions) / a.fp32FlopsPerNS(major, minor)
	tensorPct := stats.MeanOf(a.working, func(g model.GPU) *float64 { return g.TensorActivePct })
	// Time in which the tensor cores worked is no such time.
	ns := min(a.left["forward"]+a.left["backward"]+a.left["graph"], a.meanNS*(1-ptr.Deref(tensorPct, 0)/100))

	l := &Loss{Cause: "no_tensor_cores", IsBound: true}
	switch {
	case atPeakNS >= leastMatrixShare*a.meanNS:
		ns = min(ns, atPeakNS/leastEfficiency)
		l.sayf("A step has %s of float32 matrix work, with no autocast.", units.ThreeDigits((products+convolutions)/1e12)+" TFLOP")
	case a.isOn("torch.hides_operations") && (major < 8 || !a.isOn("torch.tf32_matmul")) &&
		a.number("optimizer.fp32_weights") >= leastWeights &&
		ptr.Deref(tensorPct, 100) < idleTensorPct && ptr.Deref(a.steadyWork(), 0) >= busyShare:
		l.sayf("The model's weights are float32.")
	default:
		return
	}
	switch {
	case major < 8:
		l.Reason = OnlyFP16
	case a.Context["env.NVIDIA_TF32_OVERRIDE"] == "0":
		l.Reason = Overridden
	case convolutions > products:
		l.Reason = Convolutions
	}
	if major >= 8 {
		l.sayf("TF32 is not allowed.")
	}
	if tensorPct != nil {
		l.sayf("The tensor cores are active %s of the time.", units.Percent(*tensorPct))
	}
	if c := a.culpritAmong(profile.InPhase(a.samples, "forward")); c != nil {
		l.Where = &c.Frame
	}
	l.Where = cmp.Or(l.Where, a.lineOf("torch.backward"))
	a.enter(l, a.drawEvenlyFrom(ns*(1-1.0/mostTensorSpeedup), "forward", "backward", "graph"))
}

// fp32FlopsPerNS is a card's peak without tensor cores. Each core multiplies and adds in one cycle.
func (a *account) fp32FlopsPerNS(major, minor int) float64 {
	// These are from the table of arithmetic throughput in NVIDIA's programming guide.
	coresPerSM := 128.0
	if major == 7 || major == 8 && minor == 0 {
		coresPerSM = 64
	}
	mhz := ptr.Deref(stats.MeanOf(a.working, func(g model.GPU) *float64 { return g.SMClockMHz }), 0)
	return 2 * coresPerSM * max(a.number("cuda.sms"), 1) * cmp.Or(mhz, fastestMHz) / 1000
}
