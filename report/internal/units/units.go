// Package units writes figures for people.
package units

import (
	"fmt"
	"time"
)

// ThreeDigits writes x, which is under about 1000, to three significant digits.
func ThreeDigits(x float64) string {
	switch {
	case x < 9.995:
		return fmt.Sprintf("%.2f", x)
	case x < 99.95:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}

// Duration writes nanoseconds in the unit that suits them.
func Duration(ns int64) string {
	x := float64(ns)
	switch {
	case ns == 0:
		return "0"
	case x < 1e3:
		return fmt.Sprintf("%d ns", ns)
	case x < 999.5e3:
		return ThreeDigits(x/1e3) + " µs"
	case x < 999.5e6:
		return ThreeDigits(x/1e6) + " ms"
	case x < 119.5e9:
		return ThreeDigits(x/1e9) + " s"
	}
	seconds := int64(time.Duration(ns).Round(time.Second) / time.Second)
	if seconds < 3600 {
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	}
	return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
}
