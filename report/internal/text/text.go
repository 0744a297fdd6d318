// Package text lays a report out for a terminal or a log: one screen, no colour.
package text

import (
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
)

const (
	// screenWidth is never exceeded. screenHeight is an aim, and gives way to
	// things that went wrong.
	screenWidth  = 100
	screenHeight = 48
)

// Render gives the whole report.
func Render(r *figures.Report) string {
	above := join(jobSection(r), findingsSection(r), stepsSection(r), rangesSection(r))
	below := join(gpusSection(r), hostsSection(r), gapsSection(r), costSection(r))
	// The calls get whatever room the rest leaves, less two blank lines.
	all := join(above, callsSection(r, screenHeight-len(above)-len(below)-2), below)
	return strings.Join(all, "\n") + "\n"
}

// join puts a blank line between the sections that have anything to say.
func join(sections ...lines) (all lines) {
	for _, section := range sections {
		if len(all) > 0 && len(section) > 0 {
			all = append(all, "")
		}
		all = slices.Concat(all, section)
	}
	return all
}
