package text

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// dash stands for a figure that nobody measured.
const dash = "-"

func orDash[T any](value *T, format func(T) string) string {
	if value == nil {
		return dash
	}
	return format(*value)
}

// threeDigits writes x, which is under about 1000, to three significant digits.
func threeDigits(x float64) string {
	switch {
	case x < 9.995:
		return fmt.Sprintf("%.2f", x)
	case x < 99.95:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}

func duration(ns int64) string {
	x := float64(ns)
	switch {
	case ns == 0:
		return "0"
	case x < 1e3:
		return fmt.Sprintf("%d ns", ns)
	case x < 999.5e3:
		return threeDigits(x/1e3) + " µs"
	case x < 999.5e6:
		return threeDigits(x/1e6) + " ms"
	case x < 119.5e9:
		return threeDigits(x/1e9) + " s"
	}
	seconds := int64(time.Duration(ns).Round(time.Second) / time.Second)
	if seconds < 3600 {
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	}
	return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
}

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
