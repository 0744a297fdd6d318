package sections

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
)

// gapsSection says what was not measured and what was lost.
func gapsSection(l *section, r *model.Report) {
	l.RunsOn = true
	shown := min(len(r.Unmeasured), l.limit(6, unlimited))
	if shown > 0 && l.medium == Screen {
		l.say(l.Title)
	}
	for _, u := range r.Unmeasured[:shown] {
		message := u.What + ": " + strings.TrimSuffix(u.Why, ".") + "."
		if u.Remedy != "" {
			message += " Remedy: " + strings.TrimSuffix(u.Remedy, ".") + "."
		}
		l.Itemf("%s", message)
	}
	l.More(len(r.Unmeasured) - shown)

	var losses []string
	for _, cause := range slices.Sorted(maps.Keys(r.Losses)) {
		losses = append(losses, count(r.Losses[cause])+" "+strings.ReplaceAll(cause, "_", " "))
	}
	if len(losses) > 0 {
		l.Sayf("Missing from these figures: %s.", strings.Join(losses, ", "))
	}
}
