package findings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// followsOutOfMemory is true of a death that came after a process of the same start had met its end that way.
func followsOutOfMemory(r *model.Report, d model.Death) bool {
	return r.OutOfMemory != nil && slices.ContainsFunc(r.OutOfMemory.Errors, func(e model.MemoryError) bool {
		return e.Fatal && ptr.Deref(d.Restart, 0) == ptr.Deref(e.Restart, 0) && !d.Time.Before(e.Time)
	})
}

// outOfMemory is about the first process that it ended, or else the first that has trained no more.
func outOfMemory(e *evidence) []model.Finding {
	if e.OutOfMemory == nil {
		return nil
	}
	errors := lo.Filter(e.OutOfMemory.Errors, func(each model.MemoryError, _ int) bool {
		return each.Fatal || !e.RanOutOfMemory() && each.IsStuck()
	})
	if len(errors) == 0 {
		return nil
	}
	first, c := errors[0], divide(errors[0].OutOfMemory)
	found := model.Finding{ID: "out_of_memory", Host: &first.Host, Phase: &first.Phase, Where: first.Where}
	who := "Out of memory"
	if first.IsRank() {
		found.Rank, who = first.Rank, fmt.Sprintf("Rank %d ran out of memory", *first.Rank)
	}
	why, detail, advice := c.verdict(ptr.Deref(first.Cause, ""))
	found.Summary, found.Advice = who+" "+first.When()+why+".", advice
	sentences := []string{request(first), c.division(), detail, c.neighbours(), alike(errors), caughtBefore(first, e.OutOfMemory.Caught)}
	found.Evidence = strings.Join(lo.Compact(sentences), " ")
	return []model.Finding{found}
}

func request(e model.MemoryError) string {
	text := "A request failed"
	if e.RequestedBytes != nil {
		text = "It asked for " + units.Size(*e.RequestedBytes)
	}
	if e.Where != nil {
		text += fmt.Sprintf(" in %v", *e.Where)
		// The line may be in a small helper.
		if own := e.Frames.Own(); own > 0 && e.Frames[own-1].Library() == "" && e.Frames[own-1].Function != "<module>" {
			text += fmt.Sprintf(", called by %v", e.Frames[own-1])
		}
	}
	if e.Phase == "other" && e.Step != nil {
		text += ", in the rest of the step (other)"
	}
	return text + "."
}

func (c fullCard) division() string {
	if c.total == 0 || c.FreeBytes == nil {
		return ""
	}
	text := fmt.Sprintf("Live tensors held %s of the card's %s", units.Size(c.live), units.Size(c.total))
	if c.limit < c.total {
		text = fmt.Sprintf("Live tensors held %s of the %s that it allows itself", units.Size(c.live), units.Size(c.limit))
	}
	if c.unused >= c.limit/leakedPart {
		text += fmt.Sprintf(", %s more was reserved and unused", units.Size(c.unused))
	}
	if c.outside-c.others >= c.total/largePart {
		text += fmt.Sprintf(", %s was outside its allocator", units.Size(c.outside-c.others))
	}
	return text + fmt.Sprintf(", and %s was free.", units.Size(*c.FreeBytes))
}

// alike counts the other ranks and the restarts that ended in the same way.
func alike(errors []model.MemoryError) string {
	byRestart := lo.GroupBy(errors, func(e model.MemoryError) int32 { return ptr.Deref(e.Restart, 0) })
	var sentences []string
	if others := len(byRestart[ptr.Deref(errors[0].Restart, 0)]) - 1; others > 0 {
		noun := lo.Ternary(errors[0].IsRank(), "other rank", "other process")
		sentences = append(sentences, units.Counted(others, noun)+" ran out too.")
	}
	if restarts := len(byRestart) - 1; restarts > 0 {
		sentences = append(sentences, fmt.Sprintf("It happened again after %s.", units.Counted(restarts, "restart")))
	}
	return strings.Join(sentences, " ")
}

func caughtBefore(e model.MemoryError, caught int64) string {
	switch {
	case !e.Fatal:
		return fmt.Sprintf("It caught %s in a row, and took no more steps.", units.Counted(e.Streak, "such error"))
	case caught > 0:
		return fmt.Sprintf("The job had caught %s.", units.Counted(caught, "such error"))
	}
	return ""
}

// verdict gives the end of the summary, a sentence of evidence and the advice.
func (c fullCard) verdict(cause string) (why, detail, advice string) {
	switch cause {
	case model.Leak:
		rise := c.Rise
		why = fmt.Sprintf(": live tensors grow by %s a %s", units.Size(rise.Bytes/max(rise.Count, 1)), rise.Unit)
		detail = fmt.Sprintf("This leak took %s in %s.", units.Size(rise.Bytes), units.Counted(rise.Count, rise.Unit))
		return why, detail, c.adviceOnLeak()
	case model.OtherProcess:
		advice = "End that process, or give it or the job another card with CUDA_VISIBLE_DEVICES."
		if c.isOtherARank() {
			advice = "Keep each rank to its own card: call torch.cuda.set_device(local_rank) first, and load onto the CPU."
		}
		return ": another process holds " + units.Size(c.others), "", advice
	case model.Fragmentation:
		advice = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
		if c.Expandable {
			advice = "Use a smaller batch, or pad batches to a few sizes."
		}
		why = fmt.Sprintf(": fragmentation left %s reserved and unused", units.Size(c.unused))
		return why, "No unused piece was large enough.", advice
	case model.LargeBatch:
		if c.Phase == trace.Eval {
			return ": a batch was too large", c.beyondSteps(), c.orRaiseCap(c.adviceOnEvaluation())
		}
		return ": one batch was unusually large", c.beyondSteps(),
			c.orRaiseCap("Cap the size of a batch: truncate or drop the largest samples, or batch by tokens.")
	case model.NeverFitted:
		return ": the model never fitted", "", c.orRaiseCap(c.adviceOnSize())
	}
	switch isOutside := c.outside-c.others >= max(c.total/largePart, 1); {
	case isOutside && c.OthersBytes != nil:
		return "", "", "Find the library in this process that holds memory beside PyTorch, such as CuPy or JAX, and limit it."
	case isOutside:
		return "", "", "See with nvidia-smi whether another process holds that memory, or a library in this one."
	case c.hadFitted() && c.excess >= max(c.limit/largePart, 1):
		return "", c.beyondSteps(), "Do that work in smaller pieces, or on the CPU."
	}
	return "", "", "Read its error in the job's log. The figures do not tell why the memory was full."
}

func (c fullCard) beyondSteps() string {
	return fmt.Sprintf("That is at least %s more than any earlier step needed.", units.Size(c.excess))
}

func (c fullCard) adviceOnLeak() string {
	switch {
	case c.Phase == trace.Eval && c.Rise.Unit == "batch" && !ptr.Deref(c.NoGrad, true):
		return "Evaluate under torch.no_grad(), and move what it keeps of each batch to the CPU."
	case c.Phase == trace.Eval && c.Rise.Unit == "batch":
		return "Move what evaluation keeps of each batch to the CPU, or reduce it to a number."
	}
	return fmt.Sprintf("Find what is kept from each %s, such as outputs or losses in a list, and keep a number or a copy on the CPU.",
		c.Rise.Unit)
}

func (c fullCard) adviceOnEvaluation() string {
	if !ptr.Deref(c.NoGrad, true) {
		return "Evaluate under torch.no_grad()."
	}
	return "Use a smaller batch in evaluation."
}

func (c fullCard) adviceOnSize() string {
	switch c.Phase {
	case trace.Eval:
		return c.adviceOnEvaluation()
	case trace.StartupPhase:
		return "Put less on the card before training: shard the model, as FSDP does, or use a smaller one or a larger card."
	case "optimizer":
		return "Make the optimizer's state smaller: shard it, as FSDP and ZeRO do, or use an 8-bit optimizer."
	}
	return "Use a smaller batch and accumulate gradients. If one sample is too much, checkpoint activations or shard the model."
}

func (c fullCard) orRaiseCap(advice string) string {
	if c.isCapped() {
		return "Raise the limit that torch.cuda.set_per_process_memory_fraction sets. The card had room."
	}
	return advice
}

// neighbours is said whatever the cause, if they matter.
func (c fullCard) neighbours() string {
	if c.OtherPID == nil || c.others < c.total/leakedPart {
		return ""
	}
	who := fmt.Sprint("pid ", *c.OtherPID)
	if c.isOtherARank() {
		who = fmt.Sprint("rank ", *c.OtherRank)
	}
	return fmt.Sprintf("Other processes held %s, led by %s.", units.Size(c.others), who)
}

// isOtherARank is false of a rank's own child, which has its rank.
func (c fullCard) isOtherARank() bool { return c.OtherRank != nil && !ptr.Equal(c.OtherRank, c.Rank) }
