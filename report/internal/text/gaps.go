package text

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/figures"
)

const maxUnmeasured = 6

// gapsSection says what was not measured and what was lost.
func gapsSection(r *figures.Report) (l lines) {
	if len(r.Unmeasured) > 0 {
		l.line("Not measured")
	}
	for _, u := range r.Unmeasured[:min(len(r.Unmeasured), maxUnmeasured)] {
		message := u.What + ": " + strings.TrimSuffix(u.Why, ".") + "."
		if u.Remedy != "" {
			message += " Remedy: " + strings.TrimSuffix(u.Remedy, ".") + "."
		}
		l.sayf(indent+"%s", message)
	}
	l.more(len(r.Unmeasured) - maxUnmeasured)

	var losses []string
	for _, cause := range slices.Sorted(maps.Keys(r.Losses)) {
		losses = append(losses, count(r.Losses[cause])+" "+strings.ReplaceAll(cause, "_", " "))
	}
	if len(losses) > 0 {
		l.sayf("Missing from these figures: %s.", strings.Join(losses, ", "))
	}
	return l
}
