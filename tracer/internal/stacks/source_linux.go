// Package stacks is the source of Python stacks. It chooses whom to sample and how often, and the sampler reads them.
package stacks

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/source"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks/sampler"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks/tally"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// Each process takes the sampler two descriptors.
	maxSampled = 400
	maxTraits  = 4096
	// exchangeEvery is how often samples are fetched while the processes stay the same.
	exchangeEvery = int64(700 * time.Millisecond)
	// The last samples of a process come within lastSamples of its end, and the job's end waits lastAnswer for them.
	lastSamples, lastAnswer = int64(2 * time.Second), 300 * time.Millisecond
	// A trainer's new child is sampled as a worker for so long, since a spawned one first has to import PyTorch.
	mayBeWorker = int64(5 * time.Second)
	// A process that cannot be read is worth a word if it lived for so long.
	worthMention = int64(2 * time.Second)
	stuckAfter   = int64(10 * time.Second)
)

// rates gives the time between rounds of samples, and the length of a stretch, by the time for which the job
// has trained or else run. A short job needs its samples soon, and a long one has time to gather them.
var rates = []struct{ until, period, stretch time.Duration }{
	{20 * time.Second, 10 * time.Millisecond, 5 * time.Second},
	{5 * time.Minute, 40 * time.Millisecond, 10 * time.Second},
	{1<<63 - 1, 100 * time.Millisecond, 30 * time.Second},
}

// Source also gives the hang watcher its Signs and its stacks.
type Source struct {
	source.Base
	job *source.Job
	family
	tally  tally.Tally
	traits map[*trace.Frames]*traits

	orders  chan sampler.Order
	answers chan sampler.Answer
	// askedAt is when the last order went, and isAsking that it has not been answered. targets are those that it had.
	askedAt  int64
	isAsking bool
	targets  []sampler.Target
	// since is when the rates count from.
	since      int64
	hasStepped bool
	stop       context.CancelFunc

	dumps
	now, samples, torn int64
	failure            error
	wereTooMany        bool
	// unread counts, by problem, the processes that have ended and were never read.
	unread map[sampler.Problem]int
}

// NewSource never fails. A sampler starts with the first Python.
func NewSource(job *source.Job) (source.Source, error) {
	s := &Source{
		job: job, family: newFamily(), traits: map[*trace.Frames]*traits{}, unread: map[sampler.Problem]int{},
		orders: make(chan sampler.Order, 1), answers: make(chan sampler.Answer, 1), stop: func() {},
	}
	if s.isOff() {
		return s, nil
	}
	s.tally = tally.Tally{Origin: job.Origin, Epoch: job.Epoch, Unstepped: s.unstepped}
	job.Builder.OnRow = s.noteStep
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.requests = watchRequests(ctx, job.Dir)
	go func() {
		client := sampler.NewClient(job.StartStackSampler, job.OpenMemory)
		defer client.Close()
		for order := range s.orders {
			s.answers <- client.Exchange(order)
		}
	}()
	return s, nil
}

func (s *Source) isOff() bool { return s.job.Stacks == "off" }

// Change finds the Pythons.
func (s *Source) Change(c tree.Change) {
	if s.isOff() {
		return
	}
	if old := s.byPID[c.PID]; old != nil && (c.Kind == tree.Forked || c.Kind == tree.Exited && old.images == nil) {
		s.tally.End(c.PID)
	}
	s.change(c)
}

func (s *Source) noteStep(timeline steps.Timeline) {
	p := s.byPID[timeline.PID]
	if p == nil || p.images == nil {
		return
	}
	if !s.hasStepped {
		s.since, s.hasStepped = timeline.End, true
	}
	p.hasStepped = true
	s.tally.AddStep(timeline)
}

// unstepped drops the samples of a process that only ran beside the training, such as its launcher.
func (s *Source) unstepped(pid int32, hasStepped bool) string {
	switch p := s.byPID[pid]; {
	case p == nil || !hasStepped && p.sawTrainer:
		return ""
	case p.wasThere && !s.job.Awaited:
		return trace.OutsidePhase
	}
	return trace.StartupPhase
}

// Collect never waits for the sampler.
func (s *Source) Collect(now int64, _ trace.Rows) (rows trace.Rows) {
	if s.isOff() {
		return rows
	}
	s.now = now
	select {
	case answer := <-s.answers:
		s.take(answer)
	default:
	}
	var ended []*process
	for _, p := range s.byID {
		p.sawTrainer = p.sawTrainer || len(s.job.Trainers) > 0 || s.hasStepped && p.bornAt < s.since
		if place, isKnown := s.job.Places[p.pid]; isKnown && (!p.isWorker || p.rank == nil) {
			p.rank = place.Rank
		}
		if p.endedAt != 0 && now-p.endedAt > lastSamples {
			ended = append(ended, p)
			s.tally.End(p.pid)
		}
	}
	period, stretch := s.rate()
	if s.job.IsOver {
		stretch = 0
	} else if !s.isAsking {
		s.order(period)
	}
	rows.Stacks = s.tally.Take(now, stretch)
	for _, p := range ended {
		s.countIfUnread(p, s.unread)
		s.forget(p)
	}
	return rows
}

func (s *Source) rate() (period, stretch time.Duration) {
	if s.since == 0 && len(s.byID) > 0 {
		s.since = s.now
	}
	for _, rate := range rates {
		period, stretch = rate.period, rate.stretch
		if s.now-s.since < int64(rate.until) {
			break
		}
	}
	// Start-up is seconds of anything, so it needs fewer.
	if !s.hasStepped && !s.job.Attach {
		period = max(period, 2*rates[0].period)
	}
	return period, stretch
}

func (s *Source) order(period time.Duration) {
	pythons := s.pythons()
	s.wereTooMany = s.wereTooMany || len(pythons) > maxSampled
	order := sampler.Order{Period: period, Dump: s.isDumpDue()}
	var targets []sampler.Target
	othersTrain := slices.ContainsFunc(pythons, trains)
	for _, p := range pythons[:min(len(pythons), maxSampled)] {
		marks := s.job.Builder.MarksOf(p.pid)
		if marks.HasBegun {
			s.tally.Begin(p.pid)
		}
		target := sampler.Target{ID: p.id, Tier: s.tierOf(p, othersTrain), Thread: marks.Thread}
		targets = append(targets, target)
		order.Processes = append(order.Processes, sampler.Process{Target: target, PID: p.pid, Images: p.images})
	}
	switch {
	case targets == nil && s.targets == nil:
		s.noteDump([]trace.StackGroup{})
		return
	case targets == nil:
		order.Period = 0
	case slices.Equal(targets, s.targets) && s.now-s.askedAt < exchangeEvery && !order.Dump:
		return
	}
	s.isAsking, s.askedAt, s.targets, s.isDumping = true, s.now, targets, order.Dump
	s.orders <- order
}

func (s *Source) tierOf(p *process, othersTrain bool) sampler.Tier {
	switch {
	case s.isMain(p, othersTrain):
		return sampler.Main
	case p.isWorker, s.trainerAbove(p) != nil && (p.latest().isSpawning || s.now-p.bornAt < mayBeWorker && !p.latest().isDormant):
		return sampler.Worker
	}
	return sampler.Background
}

func (s *Source) take(answer sampler.Answer) {
	s.isAsking, s.failure, s.torn = false, answer.Failure, s.torn+answer.Torn
	for id, problem := range answer.Problems {
		if p := s.byID[id]; p != nil {
			slog.Debug("stacks cannot be read", "pid", p.pid, "why", problem.Why)
			p.problem = problem
		}
	}
	if len(s.traits) > maxTraits {
		clear(s.traits)
	}
	for _, sample := range answer.Samples {
		if p := s.byID[sample.ID]; p != nil {
			s.takeSample(p, sample)
		}
	}
	if s.isDumping {
		s.noteDump(s.groupsOf(s.job.Origin.Host, answer))
	}
}

func (s *Source) takeSample(p *process, sample sampler.Sample) {
	t := s.traits[sample.Frames]
	if t == nil {
		t = new(traitsOf(*sample.Frames))
		s.traits[sample.Frames] = t
	}
	s.samples++
	p.isWorker = p.isWorker || t.isWorker
	p.add(sample.Time, look{t, lo.FromPtr(sample.Running), sample.HoldsGIL})
	counted := tally.Sample{
		PID: p.pid, Rank: p.rank, Thread: sample.Thread, Time: sample.Time, NS: sample.NS, Frames: sample.Frames,
		Running: sample.Running, HoldsGIL: sample.HoldsGIL, InGC: sample.InGC,
	}
	trainer, parent := s.trainerAbove(p), s.byPID[p.parent]
	switch {
	case p.hasStepped && !p.isWorker:
		s.tally.Add(p.pid, counted)
	case (p.isWorker || t.isSpawning) && trainer != nil:
		counted.IsWorker, counted.Rank, p.rank = true, trainer.rank, trainer.rank
		s.tally.Add(trainer.pid, counted)
	case p.isWorker && parent != nil:
		counted.IsWorker = true
		s.tally.Add(parent.pid, counted)
	case !p.isWorker && !s.isIdle(p):
		s.tally.Add(p.pid, counted)
	}
}

// Close fetches the last samples.
func (s *Source) Close(int64) {
	s.stop()
	defer close(s.orders)
	late := time.After(lastAnswer)
	await := func() bool {
		select {
		case answer := <-s.answers:
			s.take(answer)
			return true
		case <-late:
			return false
		}
	}
	if s.isAsking && !await() || s.targets == nil {
		return
	}
	s.isDumping = false
	s.orders <- sampler.Order{}
	await()
}

func (s *Source) countIfUnread(p *process, counts map[sampler.Problem]int) {
	if p.problem.Why != "" && (p.hasStepped || cmp.Or(p.endedAt, s.now)-p.bornAt >= worthMention) {
		counts[p.problem]++
	}
}

// Describe says why any process could not be read.
func (s *Source) Describe(m *trace.Manifest) {
	const maxProblems = 4
	if s.isOff() {
		m.Sources["stacks"] = "off"
		return
	}
	if s.samples > 0 {
		m.Sources["stacks"] = "sampled"
	}
	m.Stacks = s.forManifest(s.now)
	// A few are torn in any job that makes many calls, and cost its shares nothing.
	if s.torn > max(s.samples/20, 20) {
		m.Losses["stacks_torn"] = s.torn
	}
	unread := maps.Clone(s.unread)
	for _, p := range s.byID {
		s.countIfUnread(p, unread)
	}
	lacks := func(whose, why, remedy string) {
		m.AddUnmeasured(trace.Unmeasured{ID: "stacks", What: whose + "Python stacks", Why: why, Remedy: remedy})
	}
	byWhy := func(a, b sampler.Problem) int { return cmp.Compare(a.Why, b.Why) }
	for _, problem := range lo.Slice(slices.SortedFunc(maps.Keys(unread), byWhy), 0, maxProblems) {
		lacks(lo.Ternary(unread[problem] > 1, "some processes' ", "a process's "), problem.Why, problem.Remedy)
	}
	switch {
	case s.failure != nil:
		lacks("", s.failure.Error(), "see what --verbose says, or use --stacks off")
	case s.isAsking && s.now-s.askedAt > stuckAfter:
		lacks("the latest ", "reading the job's memory has stalled", "look for a hung driver or file system")
	case s.wereTooMany:
		lacks("some processes' ", fmt.Sprintf("only the oldest %d are sampled", maxSampled), "start fewer workers")
	}
}
