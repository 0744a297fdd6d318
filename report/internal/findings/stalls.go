package findings

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const checkpointShare, evalShare, stallShare, epochShare = 0.10, 0.25, 0.10, 0.10

const unknownLoaderAdvice = "If the DataLoader has workers, give it persistent_workers=True. Otherwise look at what its sampler does for each epoch."

// checkpointStalls lets each process save once, as any job must.
func checkpointStalls(e *evidence) *model.Finding {
	if e.stepNS == 0 || e.Time == nil || e.Time.Saves.Count < 2 || e.Time.Saves.NS < checkpointShare*e.Time.Saves.OfNS {
		return nil
	}
	saves := e.Time.Saves
	found := &model.Finding{
		ID: "checkpoint_stalls", Phase: new("checkpoint"), CostNS: new(int64(saves.NS)),
		Summary: fmt.Sprintf("Checkpoints hold up training for %s, or %s of the time after warm-up.",
			duration(saves.NS), percent(saves.NS/saves.OfNS)),
		Evidence: fmt.Sprintf("There were %s in %s, of %s on average.",
			units.Counted(saves.Count, "save"), units.Counted(e.Steps.Count, "step"), duration(saves.NS/float64(saves.Count))),
		Advice: "Save less often, or in the background with torch.distributed.checkpoint.async_save.",
	}
	if len(e.Ranks) > 1 {
		found.Evidence += " These figures are from the rank that saves longest, and the others wait for it."
	}
	return found
}

// oneOffStalls is for the few that are left out of the means that other findings go by.
func oneOffStalls(e *evidence) *model.Finding {
	stalls := e.Steps.Stalls
	var lost float64
	var steps []int32
	for _, stall := range stalls {
		lost, steps = lost+float64(stall.ExcessNS), append(steps, int32(stall.Step))
	}
	if e.stepNS == 0 || e.Hang != nil || lost < max(float64(time.Second), stallShare*(lost+e.stepNS*e.steadySteps())) {
		return nil
	}
	longest := stalls[0]
	found := &model.Finding{
		ID: "stall", Phase: &longest.Phase, CostNS: new(int64(lost)),
		Summary:  fmt.Sprintf("One stall of %s in %s, at step %d.", units.Duration(longest.ExcessNS), model.PhaseInWords(longest.Phase), longest.Step),
		Evidence: fmt.Sprintf("Other steps take %s.", duration(e.stepNS)),
		Advice:   "Look in the job's log for what happened then. It matters only if it recurs in a longer run.",
	}
	if slices.Sort(steps); len(stalls) > 1 {
		found.Summary = fmt.Sprintf("%s took %s in all, at steps %s. The longest was in %s.",
			units.Counted(len(stalls), "stall"), duration(lost), list(steps, len(steps)), model.PhaseInWords(longest.Phase))
	}
	if tail := e.Steps.Tail; len(stalls) > 2 && tail != nil && tail.EverySteps != nil {
		found.Evidence = fmt.Sprintf("They come every %d steps. %s", *tail.EverySteps, found.Evidence)
		found.Advice = "Find what the job does at those steps, and do it less often or more quickly."
	}
	if len(e.Ranks) > 1 && longest.Rank != nil && longest.Phase != "comm" && longest.Phase != "gpu_wait" && longest.Phase != "backward" {
		found.Rank, found.Host = longest.Rank, &longest.Host
		found.Evidence += fmt.Sprintf(" It was on rank %d.", *longest.Rank)
	}
	e.pointAtSlowSteps(found)
	// What recurs in one line of code is told as that.
	if code := slowCode(e); code != nil && found.Where != nil && ptr.Equal(code.Where, found.Where) {
		return nil
	}
	// A compilation has a finding of its own if it recurs, and is no fault if it does not.
	if c := e.roles.InSlowSteps(e.Profile, longest.Phase); c != nil && c.Activity != nil && *c.Activity == model.Compiling {
		return nil
	}
	return found
}

func epochStalls(e *evidence) *model.Finding {
	epochs := e.Steps.Epochs
	if epochs.Count < 2 || !e.matters(e.epochNS(), epochShare) {
		return nil
	}
	found := &model.Finding{
		ID: "epoch_stalls", Phase: new("data"),
		CostNS: new(int64(e.epochNS() * float64(e.Steps.InTurn.AfterWarmup))), StepCostNS: new(int64(e.epochNS())),
		Summary: fmt.Sprintf("Each epoch starts with a stall of %s in data, which is %s of the time.",
			duration(epochs.ExcessNS), percent(e.epochNS()/e.stepNS)),
		Evidence: fmt.Sprintf("The stall was seen in %.0f epochs. Other steps wait %s for data.", epochs.Count, duration(e.usualPhaseNS("data"))),
	}
	e.pointAtSlowSteps(found)
	switch workers, isKnown := e.loaderWorkers(); {
	case !isKnown:
		found.Advice = unknownLoaderAdvice
	case workers > 0 && e.Context["loader.persistent_workers"] != "true":
		found.Evidence += fmt.Sprintf(" The loader starts its %s again for each epoch.", units.Counted(workers, "worker"))
		found.Advice = "Give the DataLoader persistent_workers=True."
	default:
		found.Advice = "Speed up what the sampler or the dataset does at the start of an epoch, or make epochs longer."
	}
	return found
}

func evalStalls(e *evidence) *model.Finding {
	if e.stepNS == 0 || e.Time == nil || e.Steps.Eval.Duration == nil {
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
		ID: "eval_stalls", CostNS: new(int64(lost)),
		Summary: fmt.Sprintf("Evaluation holds up training for %s, or %s of the time after warm-up.", duration(lost), percent(lost/all)),
		Evidence: fmt.Sprintf("Evaluation ran %s, against %s.",
			units.Counted(e.Steps.Eval.Total, "batch"), units.Counted(e.Steps.Total, "training step")),
		Advice: "Evaluate less often, or on a part of the validation set until the end.",
	}
}
