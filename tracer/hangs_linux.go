package tracer

import (
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/internal/stacks"
	"github.com/gpuprof/gpuprof/tracer/internal/steps"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

type hangs struct {
	watcher hang.Watcher
	work    hang.Work
	// told is whether the manifest on disk has a stall, its stacks, and a hang.
	told [3]bool
	// peers is not nil while the other recorders' manifests are being read, which a stalled disk could make for ever.
	peers <-chan []trace.Manifest
}

// watchForHangs should be called about once a second.
func (r *Recorder) watchForHangs(now int64) {
	h, sampled := &r.hangs, sourceOf[*stacks.Source](r)
	look := &hangLook{Now: now, UsesCUDA: r.job.LoadedCUDA, Signs: sampled.Signs()}
	defer r.journal.add(entry{Look: look})
	if r.looksForWork() {
		look.Usage = hang.ReadUsage(maps.Keys(r.job.Members))
	}
	r.observe(look)
	if h.watcher.NeedsStacks() && r.job.HangAfter >= 0 {
		look.Stacks = sampled.Refresh(now)
	}
	select {
	case others := <-h.peers:
		h.peers = nil
		go lo.ForEach(h.watcher.Judge(look.Stacks, others), func(line string, _ int) { r.job.Warn(line) })
	default:
		look.AwaitsPeers = h.peers != nil
	}
	if h.peers == nil && r.job.HangAfter >= 0 && h.watcher.Suspects() {
		h.peers = lo.Async(func() []trace.Manifest { return r.peers().Others })
	}
	// The other recorders go by this one's manifest, and a user by the hang in it.
	isStalled := h.watcher.IsStalled()
	if now := [3]bool{isStalled, isStalled && look.Stacks != nil, h.watcher.Hang() != nil}; now != h.told {
		h.told = now
		r.flushManifest()
	}
}

func (r *Recorder) looksForWork() bool { return r.hangs.watcher.Quiet() && r.job.HangAfter >= 0 }

func (r *Recorder) observe(look *hangLook) {
	h, working := &r.hangs, false
	if r.looksForWork() {
		working = h.work.Seen(look.Now, look.Usage, look.Signs, look.UsesCUDA)
	} else {
		h.work.Forget()
	}
	h.watcher.UsesCUDA = look.UsesCUDA
	h.watcher.Observe(look.Now, r.progress(look.Signs), r.starting(look.Signs), working)
}

func (r *Recorder) observeEnd(now int64, succeeded bool) {
	r.hangs.watcher.Observe(now, r.progress(nil), nil, false)
	if succeeded {
		r.hangs.watcher.ExcuseStartup()
	}
}

func (r *Recorder) describeHangs(m *trace.Manifest) {
	w := &r.hangs.watcher
	m.Ranks, m.Starting, m.StalledNS, m.Hang = w.Ranks(), w.Starting(), w.StalledNS(), w.Hang()
}

func (r *Recorder) progress(signs map[int32]hang.Signs) []steps.Progress {
	processes := r.job.Builder.Progress()
	for i := range processes {
		p := &processes[i]
		p.WorldSize = r.job.Places[p.PID].WorldSize
		p.LastActive, p.Occupied = max(p.LastActive, signs[p.PID].MovedAt), p.Occupied || signs[p.PID].AwaitsCell
	}
	return processes
}

// starting gives the processes that have not been seen to train, and whose stopping would be a hang.
func (r *Recorder) starting(signs map[int32]hang.Signs) (processes []steps.Progress) {
	for _, pid := range slices.Sorted(maps.Keys(signs)) {
		marks, place := r.job.Builder.MarksOf(pid), r.job.Places[pid]
		// A lone process that is outside PyTorch, and has never been seen in it, may be waiting for anything.
		isExpected := marks.HasBegun || signs[pid].InTorch || ptr.Deref(place.WorldSize, 1) > 1 ||
			r.hangs.watcher.IsAttached || r.job.HangAfter > 0
		if !signs[pid].MayTrain || marks.Trains || !isExpected {
			continue
		}
		phase := lo.Ternary(r.hangs.watcher.IsAttached, "other", trace.StartupPhase)
		processes = append(processes, steps.Progress{
			Progress: trace.Progress{
				Host: r.job.Origin.Host, PID: pid, Rank: place.Rank, WorldSize: place.WorldSize, Phase: phase,
			},
			LastActive: max(marks.LastActive, signs[pid].MovedAt), Occupied: marks.Occupied,
		})
	}
	return processes
}

// hasSucceeded goes by the job's processes where its exit was not seen, as under a scheduler's hooks.
func (r *Recorder) hasSucceeded(exit *trace.Exit) bool {
	if exit != nil {
		return exit.Code != nil && *exit.Code == 0
	}
	return r.job.Awaited && len(r.job.Members) == 0 && len(r.describe().Deaths) == 0
}
