package ledger

import (
	"cmp"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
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
)

// fullPrecision is for float32 matrix work that is kept from the tensor cores. The hook has counted it.
func fullPrecision(a *account) {
	var major, minor int
	// Volta, of compute capability 7.0, was the first to have tensor cores.
	if _, err := fmt.Sscanf(a.Context["cuda.capability"], "%d.%d", &major, &minor); err != nil || major < 7 {
		return
	}
	withoutTF32 := func(operation string, flops float64) float64 {
		return lo.Ternary(major >= 8 && a.isOn("torch.tf32_"+operation), 0, flops)
	}
	products := withoutTF32("matmul", a.reading("fp32_matmul_flops"))
	convolutions := withoutTF32("conv", a.number("torch.fp32_conv_flops")*max(a.Steps.Passes, 1))
	atPeakNS := (products + convolutions) / a.fp32FlopsPerNS(major, minor)
	if atPeakNS < leastMatrixShare*a.meanNS {
		return
	}
	tensorPct := stats.MeanOf(a.working, func(g model.GPU) *float64 { return g.TensorActivePct })
	// Time in which the tensor cores worked is no such time.
	ns := min(atPeakNS/leastEfficiency, a.leftNS(), a.meanNS*(1-ptr.Deref(tensorPct, 0)/100))

	l := &Loss{Cause: "no_tensor_cores", IsBound: true}
	l.sayf("A step has %s TFLOP of matrix work in float32.", units.ThreeDigits((products+convolutions)/1e12))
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
	if products >= convolutions {
		l.Where = a.lineOf("torch.fp32_matmul")
	}
	if l.Where != nil {
		l.sayf("The most products are made in %v.", *l.Where)
	}
	a.enter(l, a.drawEvenly(ns*(1-1.0/mostTensorSpeedup)))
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
