package findings

import (
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// These findings are for time in which a card is allocated, and runs no training step.

const evalShare = 0.25

func idleGPU(e *evidence) *model.Finding {
	working := len(e.WorkingGPUs())
	idle := len(e.GPUs) - working
	if idle == 0 || e.RanOutOfMemory() {
		return nil
	}
	verb := lo.Ternary(idle == 1, "is", "are")
	first := e.GPUs[slices.IndexFunc(e.GPUs, model.GPU.IsIdle)]
	found := &model.Finding{
		ID: "idle_gpu", Host: &first.Host, Rank: first.OnlyRank(),
		Summary:  fmt.Sprintf("%d of %s %s allocated and idle.", idle, units.Counted(len(e.GPUs), "card"), verb),
		Evidence: "Card " + first.ShortName() + " is under 1% busy.",
		Advice:   "Start one rank for each card, or ask for fewer cards.",
	}
	if e.Time != nil {
		found.CostNS, found.Basis = new(e.Time.WallNS/int64(len(e.GPUs))*int64(idle)), new(model.UpperBound)
	}
	if working == 0 {
		found.Advice = e.advise("",
			advice{"", ledger.PyTorch, "Check that the model is moved to the card, and that torch.cuda.is_available() is true."},
			advice{"", ledger.JAX, "Check that jax.devices() lists the card."},
			advice{"", 0, "Check that the job can see the card, or ask for none."})
	}
	return found
}

func evalStalls(e *evidence) *model.Finding {
	if e.ledger.UsualNS == 0 || e.Time == nil || e.Steps.Eval.Duration == nil {
		return nil
	}
	// A batch that ran out of memory had no backward pass, and so passes for evaluation.
	if e.OutOfMemory != nil && 2*e.OutOfMemory.Caught >= e.Steps.Eval.Total {
		return nil
	}
	uses := e.Time.Uses
	all := float64(uses["training"].WallNS + uses["evaluation"].WallNS + uses["checkpoint"].WallNS)
	lost := (1 - e.Time.FinalEvaluationShare) * float64(uses["evaluation"].WallNS)
	// The first batch may compile, which evaluating less would not spare.
	once := float64(e.Steps.Eval.Duration.MaxNS - e.Steps.Eval.Duration.P50NS)
	if lost < max(evalShare*all, 2*once, 1) {
		return nil
	}
	return &model.Finding{
		ID: "eval_stalls", CostNS: new(int64(lost)), Basis: new(model.Measured),
		Summary: fmt.Sprintf("Evaluation holds up training for %s, or %s of the time after warm-up.",
			duration(lost), percent(lost/all)),
		Evidence: fmt.Sprintf("Evaluation ran %s, against %s.",
			units.Counted(e.Steps.Eval.Total, "batch"), units.Counted(e.Steps.Total, "training step")),
		Advice: "Evaluate less often, or on a part of the validation set until the end.",
	}
}
