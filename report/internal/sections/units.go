package sections

import (
	"fmt"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const dash, indent = units.Dash, document.Indent

var (
	threeDigits, duration, size     = units.ThreeDigits, units.Duration, units.Size
	count, roughCount, wholePercent = units.Count, units.Rough, units.Percent
)

// finePercent never rounds a cost down to nothing.
func finePercent(pct float64) string {
	if pct > 0 && pct < 0.005 {
		return "<0.01%"
	}
	return fmt.Sprintf("%.2f%%", pct)
}
