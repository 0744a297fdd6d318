package sections

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// memorySection is one line. With several processes, it has the highest peak and the least headroom.
func memorySection(l *section, r *model.Report) {
	m := r.Memory
	if !m.HasPeak() {
		return
	}
	peak := []string{"GPU memory: peak", size(*m.PeakAllocatedBytes), m.PeakAt.When()}
	if len(r.Ranks)+len(m.Others) > 1 {
		peak = append(peak, "on "+model.Rank{Rank: m.PeakAt.Rank, PID: m.PeakAt.PID}.Name())
	}
	parts := []string{strings.Join(lo.Compact(peak), " ")}
	if m.HeadroomBytes != nil {
		parts = append(parts, fmt.Sprint("headroom ", size(*m.HeadroomBytes)))
	}
	if m.PeakReservedBytes != nil {
		parts = append(parts, fmt.Sprint("reserved ", size(*m.PeakReservedBytes)))
	}
	l.Sayf("%s.", strings.Join(parts, "; ")).OneLine = true
}
