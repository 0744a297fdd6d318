package units_test

import (
	"math"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/units"
)

func wantWritten[T comparable](t *testing.T, write func(T) string, cases map[T]string) {
	t.Helper()
	for value, want := range cases {
		if got := write(value); got != want {
			t.Errorf("%v is written %q, want %q", value, got, want)
		}
	}
}

func TestADurationChangesUnitWhereRoundingWouldGiveAFourthDigit(t *testing.T) {
	t.Parallel()
	wantWritten(t, units.Duration, map[int64]string{
		0: "0", 999: "999 ns", 1000: "1.00 µs", 9_994: "9.99 µs", 9_996: "10.0 µs", 99_960: "100 µs",
		999_499: "999 µs", 999_500: "1.00 ms", 999_500_000: "1.00 s",
		119_400e6: "119 s", 119_500e6: "2m00s", 3599e9: "59m59s", 3599_600e6: "1h00m", 90_061e9: "25h01m",
		math.MaxInt64: "2562047h47m",
	})
}

func TestSizes(t *testing.T) {
	t.Parallel()
	wantWritten(t, units.Size, map[int64]string{
		0: "0 B", 999: "999 B", 1000: "0.98 KiB", 1536: "1.50 KiB", 999 << 10: "999 KiB", 1000 << 10: "0.98 MiB",
		80 << 30: "80.0 GiB", math.MaxInt64: "8.00 EiB",
	})
}

func TestCounts(t *testing.T) {
	t.Parallel()
	wantWritten(t, units.Count, map[int64]string{
		0: "0", 999: "999", 1000: "1,000", -999: "-999", -100_000: "-100,000", 1_234_567: "1,234,567",
		math.MinInt64: "-9,223,372,036,854,775,808",
	})
	wantWritten(t, units.Rough, map[int64]string{9_999: "9,999", 10_000: "10.0k", 999_500: "1.00M"})
	wantWritten(t, func(noun string) string { return units.Counted(2, noun) }, map[string]string{
		"step": "2 steps", "batch": "2 batches", "process": "2 processes",
	})
	wantWritten(t, func(n int) string { return units.Counted(n, "batch") }, map[int]string{
		0: "0 batches", 1: "1 batch", 1000: "1,000 batches",
	})
}

func TestRatesHoursAndChanges(t *testing.T) {
	t.Parallel()
	wantWritten(t, units.SI, map[float64]string{0: "0.00", 999.4: "999", 41_234: "41.2k", 989e12: "989T", 2e24: "2000Z"})
	wantWritten(t, units.Rate, map[float64]string{0.0333: "0.033", 1: "1", 9.96: "10", 1234.5: "1,235"})
	wantWritten(t, units.Hours, map[float64]string{
		0: "0.0000", 0.00123: "0.0012", 0.0667: "0.0667", 0.333: "0.333", 12.34: "12.3", 999: "999", 12_345.6: "12,346",
	})
	wantWritten(t, units.Change, map[float64]string{0.177: "-82.3%", 1: "+0.0%", 1.042: "+4.2%", 12.4: "x12"})
}

func TestWhatNobodyMeasuredIsADashAndZeroIsNot(t *testing.T) {
	t.Parallel()
	wantWritten(t, func(pct *float64) string { return units.Or(pct, units.Percent) }, map[*float64]string{
		nil: "-", new(0.0): "0%",
	})
}

func TestAKernelIsNamedForWhatItDoes(t *testing.T) {
	t.Parallel()
	wantWritten(t, func(name string) string { return units.ShortKernel(name, 30) }, map[string]string{
		"":                       "",
		"ampere_sgemm_128x64_nn": "ampere_sgemm_128x64_nn",
		"void cudnn::detail::dgrad<float, 512>(int, float const*)":               "dgrad<float, 512>",
		"void at::native::(anonymous namespace)::softmax(float*)":                "softmax",
		"void at::elementwise_kernel<4, at::BinaryFunctor<at::MulFunctor>>(int)": "MulFunctor",
		"void at::elementwise_kernel<4, float>(int)":                             "elementwise_kernel<4, float>",
		"a_function_with_a_long_name<float>(int)":                                "a_function_with_a_long_name",
		strings.Repeat("é", 31):                                                  strings.Repeat("é", 27) + "...",
	})
}
