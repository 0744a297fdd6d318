package findings_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// forked is a parent of 1 GiB with its workers, for 20 seconds. Each function gives MiB at a second.
type forked struct {
	workers, limitMiB                          int64
	eachCopies, leaks, shmem, nodeShmem, files func(second int64) int64
}

func (f forked) summary() *report.Summary {
	return Planted{Node: func(second int64, h *trace.Host) {
		at := func(mebibytes func(int64) int64) int64 {
			if mebibytes == nil {
				return 0
			}
			return mebibytes(second) * MiB
		}
		h.WorkerCopiedBytes, h.CopiedBytes = new(at(f.eachCopies)), new(f.workers*at(f.eachCopies))
		h.ShmemBytes, h.NodeShmemBytes = new(at(f.shmem)), new(8<<30+at(f.nodeShmem))
		h.MemoryBytes = new(1<<30 + *h.CopiedBytes + at(f.leaks) + at(f.shmem))
		h.RSSBytes = new((f.workers+1)<<30 + at(f.leaks) + at(f.shmem) + at(f.files))
		if f.limitMiB > 0 {
			h.MemoryLimitBytes = new(f.limitMiB * MiB)
		}
	}}.Summary()
}

func eachSecond(mebibytes int64) func(int64) int64 {
	return func(second int64) int64 { return second * mebibytes }
}

// wantGrowth takes phrases that memory_growth must have, or with a "!" before them must lack. With none, there must
// be no such finding.
func wantGrowth(t *testing.T, summary *report.Summary, phrases string) {
	t.Helper()
	var text string
	for _, f := range FiguresOf(t, summary).Findings {
		if f.ID == "memory_growth" {
			text = f.Summary + " " + f.Evidence + " " + f.Advice
		}
	}
	if (text == "") != (phrases == "") {
		t.Fatalf("found %q, want %q", text, phrases)
	}
	for phrase := range strings.SplitSeq(phrases, "; ") {
		if phrase, lacks := strings.CutPrefix(phrase, "!"); strings.Contains(text, phrase) == lacks {
			t.Errorf("%q is wrong about %q", text, phrase)
		}
	}
}

func TestCopiesAreToldFromLeaksAndFromPaging(t *testing.T) {
	t.Parallel()
	const copies, leak = "copy what they share; numpy array; !kept", "keeps growing; kept across steps; !numpy"
	levelsOff := func(second int64) int64 { return min(second*300, 900) }
	for name, c := range map[string]struct {
		job  forked
		want string
	}{
		"a slow copy":                          {forked{workers: 4, eachCopies: eachSecond(5)}, copies + "; still growing, by 1.1"},
		"one that has ended":                   {forked{workers: 4, eachCopies: levelsOff}, copies + "; from 1.00 GiB to 4.52 GiB; !still"},
		"a small one that has ended":           {forked{workers: 4, eachCopies: func(s int64) int64 { return min(s*10, 90) }}, copies + "; !still"},
		"one page sampled from a huge parent":  {forked{workers: 64, eachCopies: always(200), leaks: always(80 << 10)}, ""},
		"a collection that is sampled halfway": {forked{workers: 16, eachCopies: func(s int64) int64 { return 10 + min(max(s-8, 0), 2)*60 }}, ""},
		"a sawtooth":                           {forked{workers: 4, eachCopies: func(s int64) int64 { return s % 5 * 100 }}, copies},
		"one that will not fit": {forked{workers: 4, eachCopies: eachSecond(20), limitMiB: 4096},
			copies + "; reaches its 4.00 GiB in"},
		"one that ends before its limit": {forked{workers: 4, eachCopies: eachSecond(20), limitMiB: 8192},
			"Its limit is 8.00 GiB; !reaches"},
		"a leak, with a summed RSS that is over the limit already": {forked{workers: 8, leaks: eachSecond(32), limitMiB: 4096},
			leak + "; reaches its 4.00 GiB in"},
		"a leak after a copy":       {forked{workers: 4, eachCopies: levelsOff, leaks: eachSecond(32)}, leak},
		"batches that are kept":     {forked{shmem: eachSecond(64), nodeShmem: eachSecond(64)}, leak},
		"shared memory paged in":    {forked{workers: 4, shmem: eachSecond(64)}, ""},
		"another job's":             {forked{workers: 4, nodeShmem: eachSecond(64)}, ""},
		"a file paged in":           {forked{workers: 4, files: eachSecond(256)}, ""},
		"many that copy a little":   {forked{workers: 64, eachCopies: eachSecond(1)}, ""},
		"a collection of garbage":   {forked{workers: 16, eachCopies: func(s int64) int64 { return 10 + min(s/9, 1)*125 }}, ""},
		"a copy that hardly counts": {forked{workers: 1, eachCopies: levelsOff, leaks: always(20 << 10)}, ""},
	} {
		t.Run(name, func(t *testing.T) { wantGrowth(t, c.job.summary(), c.want) })
	}
}

func TestALeakIsBlamedOnWhoeverAllocates(t *testing.T) {
	t.Parallel()
	grown := func(role string, pid int32, residentMiB, anonymousMiB int64) trace.Growth {
		return trace.Growth{PID: pid, Role: role, LastRSSBytes: residentMiB * MiB, AnonymousBytes: new(anonymousMiB * MiB)}
	}
	for want, growth := range map[string][]trace.Growth{
		"training process, pid 1; kept across steps": {grown(trace.MainProcess, 1, 2000, 2000), grown(trace.LoaderWorker, 2, 9000, 3)},
		"!Most of the growth; kept across steps":     {grown(trace.LoaderWorker, 2, 9000, 3)},
		"a loader's worker; in the dataset":          slices.Repeat([]trace.Growth{grown(trace.LoaderWorker, 2, 40, 40)}, 8),
	} {
		summary, m := forked{workers: 64, leaks: eachSecond(128)}.summary(), Manifest("node1")
		m.Growth = growth
		summary.AddManifest(m)
		wantGrowth(t, summary, want)
	}
}
