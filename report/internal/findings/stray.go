package findings

import (
	"fmt"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// strayContext is about the card that has the largest.
func strayContext(e *evidence) *model.Finding {
	if len(e.StrayContexts) == 0 {
		return nil
	}
	worst := e.StrayContexts[0]
	onCard := lo.Filter(e.StrayContexts, func(s model.StrayContext, _ int) bool {
		return s.Host == worst.Host && s.Owner == worst.Owner && ptr.Equal(s.Restart, worst.Restart)
	})
	onCard = lo.UniqBy(onCard, func(s model.StrayContext) int32 { return *s.Rank })
	who, what := fmt.Sprintf("Rank %d holds", *worst.Rank), "a CUDA context"
	if len(onCard) > 1 {
		who, what = fmt.Sprintf("%d ranks hold", len(onCard)), "CUDA contexts"
	}
	if held := lo.SumBy(onCard, model.StrayContext.Bytes); held > 0 {
		what = units.Size(held)
	}
	found := &model.Finding{
		ID: "stray_context", Rank: worst.Rank, Host: &worst.Host,
		Summary:  fmt.Sprintf("%s %s on card %d, which is rank %d's.", who, what, worst.Card, worst.Owner),
		Evidence: fmt.Sprintf("Rank %d trains on another card, and has only a context there.", *worst.Rank),
		Advice:   `Call torch.cuda.set_device(local_rank) before any other use of CUDA, and name no card such as "cuda:0".`,
	}
	if worst.ReservedBytes > 0 {
		found.Evidence = fmt.Sprintf("Rank %d trains on another card, and its allocator has %s there.",
			*worst.Rank, units.Size(worst.ReservedBytes))
	}
	if own := worst.Frames.Own(); own >= 0 {
		found.Where = &worst.Frames[own]
	}
	switch {
	case worst.Origin == trace.FromLoad && found.Where != nil:
		found.Evidence += fmt.Sprintf(" It loaded tensors onto it in %v.", *found.Where)
		found.Advice = `Give torch.load map_location="cpu", or the rank's own card.`
	case worst.Origin == trace.FromFirstUse && found.Where != nil:
		found.Evidence += fmt.Sprintf(" It first used CUDA in %v, before it had chosen its card.", *found.Where)
	case worst.Origin == trace.FromDefault:
		found.Evidence += " That is still its current device."
	}
	return found
}
