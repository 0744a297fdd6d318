package devicetime

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
)

func TestEachInstantGoesToTheFirstUseThatCoversIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const idle, length = useCount, 80
		trace := &kineto.Trace{Names: []string{"", "gemm", "ncclKernel_AllReduce", "Memcpy HtoD"}}
		first, last := int64(length), int64(0)
		owners := make([]int, length)
		for i := range owners {
			owners[i] = idle
		}
		for range rapid.IntRange(1, 12).Draw(t, "activities") {
			use, start := rapid.IntRange(computing, copying).Draw(t, "use"), rapid.Int64Range(0, 50).Draw(t, "start")
			a := kineto.Activity{Name: kineto.Name(use + 1)}
			a.Start, a.End = start, start+rapid.Int64Range(0, 25).Draw(t, "length")
			if use == copying {
				a.Kind = kineto.Copy
			}
			trace.Activities.Add(a)
			first, last = min(first, a.Start), max(last, a.End)
			for at := a.Start; at < a.End; at++ {
				owners[at] = min(owners[at], use)
			}
		}
		trace.Activities.Sort(func(a, b *kineto.Activity) bool { return a.Start < b.Start })
		var got, want [useCount + 1]int64
		for _, owner := range owners[first:last] {
			want[owner]++
		}
		partition(trace, func(gap kineto.Interval, _ *kineto.Activity) { got[idle] += gap.Duration() })
		for a := range trace.Activities.All {
			if got[useOf(trace, a)] += a.ExposedNS; a.ExposedNS > a.Duration() {
				t.Fatalf("%+v has more than its own time", a)
			}
		}
		if got != want {
			t.Fatalf("compute, communication, copies and idle are %v, want %v", got, want)
		}
	})
}

func TestKernelsAreClassedByName(t *testing.T) {
	for name, want := range map[string]string{
		"ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn":    "matrix with",
		"nvjet_tst_192x192_64x4_2x1_v_bz_coopB_TNT":          "matrix with",
		"volta_sgemm_128x64_nn":                              "matrix without",
		"triton_tem_fused_mm_3":                              "matrix",
		"triton_poi_fused_convolution_relu_1":                "elementwise",
		"void pytorch_flash::flash_fwd_kernel<Traits<128>>":  "attention",
		"ncclDevKernel_ReduceScatter_Sum_f32_RING_LL":        "communication",
		"void at::native::vectorized_elementwise_kernel<4>":  "elementwise",
		"void cudnn::ops::nchwToNhwcKernel<__half, convolve": "other",
	} {
		class := classify(name)
		got := class.name
		if class.tensorCores != nil {
			got += map[bool]string{true: " with", false: " without"}[*class.tensorCores]
		}
		if got != want {
			t.Errorf("%s is %q tensor cores, want %q", name, got, want)
		}
	}
}
