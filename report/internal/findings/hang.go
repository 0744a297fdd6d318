package findings

import (
	"fmt"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func hang(h *trace.Hang) model.Finding {
	found := model.Finding{
		ID: "hang", CostNS: &h.StalledNS,
		Summary: fmt.Sprintf("The job hung for %s, where a step takes %s", units.Duration(h.StalledNS), units.Duration(h.UsualStepNS)),
		Advice:  "While it hangs, take the ranks' stacks with `py-spy dump`. A card that waits still reads 100% busy.",
	}
	if h.Resumed {
		found.Summary += ", and then went on"
	}
	if p := h.Absent; p != nil && p.Rank != nil {
		found.Rank, found.Host, found.Phase = p.Rank, &p.Host, &p.Phase
		found.Summary += fmt.Sprintf(": rank %d on %s never arrived", *p.Rank, p.Host)
		found.Advice = fmt.Sprintf(
			"Look at what rank %d does in %s, with `py-spy dump` while it hangs. A card that waits still reads 100%% busy.",
			*p.Rank, p.Phase)
	}
	found.Summary += "."

	var states []string
	who := map[string][]int32{}
	for _, p := range h.Ranks {
		state := fmt.Sprintf("in %s after %d steps", p.Phase, p.Steps)
		if p.Ended {
			state = "ended " + state
		}
		if p.Collectives != nil {
			state += fmt.Sprintf(" and %d collectives", *p.Collectives)
		}
		label := "rank"
		if p.Rank == nil {
			label = "pid"
		}
		state = label + " %s " + state
		if who[state] == nil {
			states = append(states, state)
		}
		who[state] = append(who[state], ptr.Deref(p.Rank, p.PID))
	}
	for i, state := range states {
		states[i] = strings.Replace(state, "%s", list(who[state], len(who[state])), 1)
	}
	found.Evidence = "Last seen: " + strings.Join(states[:min(len(states), maxRanksNamed)], "; ") + "."
	return found
}
