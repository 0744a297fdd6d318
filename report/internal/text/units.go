package text

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/units"
)

// dash stands for a figure that nobody measured.
const dash = "-"

func orDash[T any](value *T, format func(T) string) string {
	if value == nil {
		return dash
	}
	return format(*value)
}

var threeDigits, duration = units.ThreeDigits, units.Duration

func size(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	x, unit := float64(bytes)/1024, 0
	for ; x >= 999.5; x /= 1024 {
		unit++
	}
	return fmt.Sprintf("%s %ciB", threeDigits(x), "KMGTPE"[unit])
}

// count groups thousands with commas.
func count(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// roughCount is for estimates, whose later digits mean nothing.
func roughCount(n int64) string {
	if n < 10_000 {
		return count(n)
	}
	x, unit := float64(n)/1000, 0
	for ; x >= 999.5; x /= 1000 {
		unit++
	}
	return threeDigits(x) + string("kMGTPE"[unit])
}

// counted gives "1 step" or "2 steps".
func counted[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "ch"):
		noun += "es"
	default:
		noun += "s"
	}
	return count(int64(n)) + " " + noun
}

func wholePercent(pct float64) string { return fmt.Sprintf("%.0f%%", pct) }

// finePercent never rounds a cost down to nothing.
func finePercent(pct float64) string {
	if pct > 0 && pct < 0.005 {
		return "<0.01%"
	}
	return fmt.Sprintf("%.2f%%", pct)
}
