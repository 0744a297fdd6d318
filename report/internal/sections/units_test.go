package sections

import (
	"math"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

func TestUnits(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{duration(999), "999 ns"},
		{duration(9_996), "10.0 µs"},
		{duration(999_600), "1.00 ms"},
		{duration(119_600e6), "2m00s"},
		{duration(90_061e9), "25h01m"},
		{size(999), "999 B"},
		{size(1023 << 20), "1.00 GiB"},
		{size(math.MaxInt64), "8.00 EiB"},
		{count(-123_456), "-123,456"},
		{roughCount(999_600), "1.00M"},
		{finePercent(0.001), "<0.01%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestRoundedSharesAddToAHundred(t *testing.T) {
	t.Parallel()
	third := &model.Phase{SharePct: 100.0 / 3}
	tenths := tenthsOfPercent(map[string]*model.Phase{"data": third, "forward": third, "other": third})
	if sum := tenths["data"] + tenths["forward"] + tenths["other"]; sum != 1000 {
		t.Errorf("shares add to %g", sum/10)
	}
}
