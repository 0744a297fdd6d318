package sections

import (
	"github.com/gpuprof/gpuprof/report/internal/chart"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// ledgerSection says where a mean step's time goes, and what it would take with the first finding fixed.
func ledgerSection(l *section, r *model.Report) {
	rows := findings.Table(r)
	if rows == nil {
		return
	}
	stepNS := r.Steps.Duration.MeanNS
	table := l.Table("lrrl", "A mean step", duration(stepNS), "share", "where")
	table.MaxCell = l.limit(56, 0)
	for i, row := range rows {
		time := duration(row.NS)
		if row.IsBound {
			time = "up to " + time
		}
		share := units.Percent(100 * float64(row.NS) / float64(stepNS))
		table.Add(document.Indent+row.Name, time, share, row.Where).Class = chart.LedgerClass(rows, i)
	}
	l.say(findings.Forecast(r))
}
