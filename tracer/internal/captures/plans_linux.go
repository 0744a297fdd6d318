package captures

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
)

const (
	// A plan must reach every hook before its first step. Other nodes first have to see its file.
	leadNS, sharedLeadNS = int64(1500 * time.Millisecond), int64(5 * time.Second)
	leadSteps            = 4
	// answerNS is how long a hook has to answer once a plan's steps have gone by.
	answerNS = int64(3 * time.Second)
)

// openPlan is one that the hooks can see.
type openPlan struct {
	pyhook.Plan
	// isAnswered means that some hook has taken it up, and isMade that one has captured steps.
	isAnswered, isMade bool
	// passedAt is when its steps were seen to have gone by, or 0.
	passedAt int64
	// isOver means that nothing more is expected of it. The flag's plan still stays open, for processes yet to start.
	isOver bool
}

func (s *captures) adopt(plan pyhook.Plan) {
	slog.Debug("capture planned", "plan", plan)
	s.open = append(s.open, &openPlan{Plan: plan})
	s.showPlans()
}

func (s *captures) showPlans() {
	s.shownIn = s.job.ScratchRepairs
	plans := lo.Map(s.open, func(p *openPlan, _ int) pyhook.Plan { return p.Plan })
	// If this fails no hook answers, and the report says so.
	_ = pyhook.ShowPlans(s.job.Scratch, plans)
}

// followBoard takes up the plans that have been agreed on, and proposes the next if one is due.
func (s *captures) followBoard(now int64) {
	select {
	case plan := <-s.board.plans:
		s.nextNumber = plan.Number + 1
		if plan.IsValid() {
			s.answered = plan.Request
			s.adopt(plan)
		}
	default:
	}
	isBusy := slices.ContainsFunc(s.open, func(p *openPlan) bool { return p.Number > 0 && !p.isOver })
	if s.lead == nil || s.lead.recent.usual() == 0 || s.nextNumber == 0 || isBusy {
		return
	}
	select {
	case request := <-s.board.requests:
		if request.ID != "" && request.ID != s.answered {
			s.propose(pyhook.Plan{Trigger: pyhook.ByRequest, Request: request.ID, Steps: request.Steps})
		}
	default:
		isAffordable := time.Duration(now-s.startedAt) >= s.policy.affordableAfter(s.job.LoadedCUDA)
		if trigger := s.policy.trigger(); s.job.Captures.Auto && trigger != "" && isAffordable {
			s.propose(pyhook.Plan{Trigger: trigger, Steps: pyhook.DefaultSteps})
		}
	}
}

func (s *captures) propose(plan pyhook.Plan) {
	lead := lo.Ternary(s.job.Shared, sharedLeadNS, leadNS)
	plan.Number = s.nextNumber
	// Rows wait for the GPU, so the marks may be further on.
	latest := max(s.lead.lastStep, s.job.Builder.MarksOf(s.lead.PID).Steps-1)
	plan.First = latest + leadSteps + lead/max(s.lead.recent.usual(), int64(10*time.Microsecond))
	if plan.IsValid() {
		offer(s.board.proposals, plan)
	}
}

// closePlans withdraws those whose steps have gone by, so that no later process takes them up.
func (s *captures) closePlans(now int64) {
	for _, p := range s.open {
		isRunning := slices.ContainsFunc(s.parts, func(one *part) bool { return one.plan == p.Plan && one.state == running })
		hasPassed := s.lead != nil && s.lead.lastStep >= p.First+p.Steps || s.lead == nil && p.Number > 0
		if p.passedAt == 0 && hasPassed {
			p.passedAt = now
		}
		if !p.isOver && p.passedAt != 0 && now-p.passedAt >= answerNS && !isRunning {
			s.giveUp(p)
		}
	}
	before := len(s.open)
	s.open = slices.DeleteFunc(s.open, func(p *openPlan) bool { return p.isOver && p.Number > 0 })
	if len(s.open) < before || s.shownIn != s.job.ScratchRepairs {
		s.showPlans()
	}
}

// giveUp says why, if no hook took the plan up.
func (s *captures) giveUp(p *openPlan) {
	p.isOver = true
	if !p.isMade && p.Trigger != pyhook.ByFlag && p.Trigger != pyhook.ByRequest {
		s.policy.noteRefusal()
	}
	// Another recorder's plan is nothing to one that has no steps.
	if p.isAnswered || p.Number > 0 && s.lastStep < 0 {
		return
	}
	missed := &part{plan: p.Plan, trainer: &trainer{}}
	if s.lastStep >= p.First+p.Steps {
		missed.fail("no Python hook saw those steps, as when they are not PyTorch's on the main thread")
	} else {
		missed.fail(fmt.Sprintf("the job made only %d steps", s.lastStep+1))
	}
	s.keep(missed)
}
