package findings

import (
	"fmt"
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const checkpointShare, evalShare = 0.10, 0.25

// stall starts a finding about a use of time that takes a share of the time after warm-up.
func (e *evidence) stall(id, use, subject string, share float64) *model.Finding {
	if e.stepNS == 0 || e.Time == nil {
		return nil
	}
	uses := e.Time.Uses
	lost, all := uses[use].WallNS, uses["training"].WallNS+uses["evaluation"].WallNS+uses["checkpoint"].WallNS
	if use == "evaluation" {
		lost -= int64(e.Time.FinalEvaluationShare * float64(lost))
	}
	if lost == 0 || float64(lost) < share*float64(all) {
		return nil
	}
	return &model.Finding{
		ID:     id,
		CostNS: &lost,
		Summary: fmt.Sprintf("%s up training for %s, or %s of the time after warm-up.",
			subject, units.Duration(lost), percent(float64(lost)/float64(all))),
	}
}

// checkpointStalls lets each process save once, as any job must.
func checkpointStalls(e *evidence) *model.Finding {
	at := slices.IndexFunc(e.Spans, func(s model.Span) bool { return s.Kind == trace.CheckpointSpan })
	found := e.stall("checkpoint_stalls", "checkpoint", "Checkpoints hold", checkpointShare)
	if found == nil || at < 0 || e.Spans[at].Count < 2 || e.Steps.Phases["checkpoint"] == nil {
		return nil
	}
	saves := e.Spans[at]
	found.Phase = new("checkpoint")
	found.Evidence = fmt.Sprintf("There were %s in %s, of %s at p50.",
		units.Counted(saves.Count, "save"), units.Counted(e.Steps.Count, "step"), units.Duration(saves.P50NS))
	found.Advice = "Save less often, or in the background with torch.distributed.checkpoint.async_save."
	return found
}

func evalStalls(e *evidence) *model.Finding {
	found := e.stall("eval_stalls", "evaluation", "Evaluation holds", evalShare)
	if found != nil {
		found.Evidence = fmt.Sprintf("There were %s of it, against %s.",
			units.Counted(e.Steps.Eval.Total, "batch"), units.Counted(e.Steps.Total, "training step"))
		found.Advice = "Evaluate less often, or on a part of the validation set until the end."
	}
	return found
}
