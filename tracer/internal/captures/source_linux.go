// Package captures is the source that has the Python hook run PyTorch's profiler for a few steps.
// It plans which, flags their rows, and has the helper read the traces. docs/gpu.md describes it.
package captures

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/bpf"
	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// maxParts bounds the manifest. The oldest give way.
	maxParts = 256
	// longestCapture is past the hook's own limits.
	longestCapture = 3 * time.Minute
	leadsSilence   = 5 * time.Second
	// lastReadTimeout is how long the end of a run waits for traces to be read.
	lastReadTimeout = 20 * time.Second
)

type captures struct {
	source.Base
	job       *source.Job
	startedAt int64
	// board is nil if the job has no hook.
	board   *board
	traces  chan traceFile
	batches chan batch
	cancel  context.CancelFunc

	trainers map[int32]*trainer
	// lead is the process whose steps plans go by, or nil. lastStep is the furthest that any has come.
	lead     *trainer
	lastStep int64
	policy   policy

	open []*openPlan
	// shownIn is what the job's ScratchRepairs was when those were last written.
	shownIn int
	// nextNumber is 0 until the board has been read, and answered is the last request to get a plan.
	nextNumber int32
	answered   string
	parts      []*part
}

// NewSource never fails.
func NewSource(job *source.Job) (source.Source, error) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &captures{
		job: job, startedAt: bpf.Now(), cancel: cancel,
		trainers: map[int32]*trainer{}, lastStep: -1, policy: policy{budget: job.Budget},
	}
	if !job.HookInstalled {
		return s, nil
	}
	s.board = startBoard(ctx, job.Dir, &job.Helper)
	s.traces, s.batches = make(chan traceFile, maxParts), make(chan batch, batchesAhead)
	go s.readTraces(ctx)
	if plan := job.Captures.Plan; plan != nil {
		s.adopt(*plan)
	}
	return s, nil
}

// Close leaves its goroutines to the last Collect, which a job that never started does not get.
func (s *captures) Close(int64) {
	if !s.job.HadProcess() {
		s.cancel()
	}
}

func (s *captures) Collect(now int64, built trace.Rows) (rows trace.Rows) {
	if s.board == nil {
		return rows
	}
	for _, notice := range s.job.CaptureNotices {
		s.hear(notice)
	}
	s.job.CaptureNotices = nil
	for i := range built.Steps {
		s.see(&built.Steps[i])
	}
	s.settleParts(now)
	if s.job.IsOver {
		s.finish(&rows)
		return rows
	}
	for range len(s.batches) {
		s.take(<-s.batches, &rows)
	}
	s.closePlans(now)
	s.followBoard(now)
	for _, p := range s.parts {
		if p.state == done && !p.isFlushed { // `gpuprof capture` may be waiting for it.
			p.isFlushed, s.job.FlushManifest = true, true
		}
	}
	return rows
}

func (s *captures) trainerOf(pid int32) *trainer {
	if s.trainers[pid] == nil {
		s.trainers[pid] = &trainer{Process: trace.Process{Origin: s.job.Origin, PID: pid}, lastStep: -1}
	}
	return s.trainers[pid]
}

func (s *captures) hear(notice source.CaptureNotice) {
	t := s.trainerOf(notice.PID)
	p, hasBegun := lo.Find(t.parts, func(p *part) bool { return p.plan.Number == notice.Plan })
	plan, isOpen := lo.Find(s.open, func(p *openPlan) bool { return p.Number == notice.Plan })
	switch {
	case !notice.HasEnded && !hasBegun && isOpen:
		plan.isAnswered = true
		p = &part{plan: plan.Plan, trainer: t, from: s.job.WallTime(notice.Time)}
		t.parts = append(t.parts, p)
		s.keep(p)
	case notice.HasEnded && hasBegun && p.state == running:
		p.ended, p.until, p.state = &notice, s.job.WallTime(notice.Time), stopped
		// Ranks pause together, so one's pause stands for all.
		if notice.Steps > 0 && isOpen && !plan.isMade {
			plan.isMade = true
			s.policy.noteCapture(p.plan.Trigger, notice.PauseNS)
		}
	}
}

func (s *captures) keep(p *part) {
	s.parts = append(s.parts[max(len(s.parts)+1-maxParts, 0):], p)
}

func (s *captures) see(row *trace.Step) {
	t := s.trainerOf(row.PID)
	t.add(row)
	if row.Kind != trace.Train {
		return
	}
	s.lastStep = max(s.lastStep, row.Step)
	// A parent may make a few trial steps, and then leave the training to its children.
	if s.lead == nil || t.lastStep > s.lead.lastStep+leadSteps && row.Start.Sub(s.lead.lastEnd) > leadsSilence {
		s.lead = t
	}
	if t == s.lead && row.Profiled == nil && s.job.Captures.Auto {
		s.policy.add(row)
	}
}

// settleParts sends the traces that are ready to the reader, and forgets the processes that have gone.
func (s *captures) settleParts(now int64) {
	for _, t := range s.trainers {
		if !s.job.Members[t.PID] && t.goneAt == 0 {
			t.goneAt = now
		}
	}
	// A process's last marks and rows come after word of its exit.
	hasGone := func(_ int32, t *trainer) bool {
		return s.job.IsOver || t.goneAt > 0 && now-t.goneAt > answerNS
	}
	for _, p := range s.parts {
		switch {
		case p.state == running && hasGone(0, p.trainer):
			p.fail("the process ended during it")
		case p.state == stopped && p.ended.Steps == 0:
			p.state = done
		case p.state == stopped:
			inside := s.job.WallTime(max(p.ended.Began, p.ended.FirstMark))
			if first, isKnown := p.firstStep(inside); isKnown || hasGone(0, p.trainer) {
				s.read(p, first)
			}
		}
	}
	maps.DeleteFunc(s.trainers, hasGone)
	if s.lead != nil && hasGone(0, s.lead) {
		s.lead = nil
	}
}

func (s *captures) read(p *part, firstStep int64) {
	next := traceFile{
		part:  p,
		Path:  pyhook.TracePath(s.job.Scratch, p.ended.OwnPID, p.ended.Began),
		Place: devicetime.Place{Process: p.trainer.Process, Capture: p.plan.Number, FirstStep: firstStep},
		Began: s.job.WallTime(p.ended.Began),
	}
	p.state = beingRead
	if !offer(s.traces, next) {
		p.fail("too many traces were waiting to be read")
	}
}

func (s *captures) take(b batch, rows *trace.Rows) {
	rows.Append(b.Rows)
	if b.Problem != "" {
		b.part.fail(b.Problem)
	} else if b.Summary != nil {
		b.part.summary, b.part.state = b.Summary, done
	}
}

func (s *captures) finish(rows *trace.Rows) {
	defer s.cancel()
	for _, p := range s.open {
		if !p.isOver {
			s.giveUp(p)
		}
	}
	deadline, cancel := context.WithTimeout(context.Background(), lastReadTimeout)
	defer cancel()
	for _, p := range s.parts {
		for p.state == beingRead {
			select {
			case b := <-s.batches:
				s.take(b, rows)
			case <-deadline.Done():
				p.fail(fmt.Sprintf("its trace had not been read %v after the job ended", lastReadTimeout))
			}
		}
	}
}

func (s *captures) Describe(m *trace.Manifest) {
	m.CanCapture, m.Captures = s.job.HasHook(), []trace.Capture{}
	for _, p := range s.parts {
		if p.state == done {
			p.describe(m)
		}
	}
	lacks := func(what, why, remedy string) {
		m.AddUnmeasured(trace.Unmeasured{ID: "auto_capture", What: what, Why: why, Remedy: remedy})
	}
	switch {
	case !s.job.Captures.Auto:
	case s.policy.slowedDown:
		why := fmt.Sprintf("steps stayed over %.0f%% slower after the last one", 100*(lastingRatio-1))
		lacks("further automatic captures", why, "ask for one with `gpuprof capture`")
	case s.job.IsOver && !s.policy.hasSteady && s.policy.refusals == 0 && s.job.TookStep:
		wait := s.policy.affordableAfter(s.job.LoadedCUDA).Round(time.Second)
		why := fmt.Sprintf("it needs steady steps, and %v of running for its pause to fit in --budget", wait)
		lacks("an automatic capture", why, "name the steps, as in --capture 20:23")
	}
}
