package summary

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/findings"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// describeCardMemory gives a report its out-of-memory errors and its stray contexts.
func (s recorders) describeCardMemory(r *model.Report) {
	var all model.OutOfMemory
	for _, m := range s {
		for _, e := range m.OutOfMemory {
			described := model.MemoryError{Host: m.Host, OutOfMemory: e, Cause: findings.CauseOf(e)}
			if own := e.Frames.Own(); own >= 0 {
				described.Where = &e.Frames[own]
			}
			fatal := lo.Ternary[int64](e.Fatal, 1, 0)
			all.Errors, all.Fatal, all.Caught = append(all.Errors, described), all.Fatal+fatal, all.Caught+e.Count-fatal
		}
	}
	if len(all.Errors) > 0 {
		slices.SortStableFunc(all.Errors, func(a, b model.MemoryError) int { return a.Time.Compare(b.Time) })
		r.OutOfMemory = &all
	}
	r.StrayContexts = []model.StrayContext{}
	for _, attempt := range trace.Attempts(s) {
		for host, ofHost := range lo.GroupBy(attempt, func(m trace.Manifest) string { return m.Host }) {
			contexts := lo.FlatMap(ofHost, func(m trace.Manifest, _ int) []trace.CardContext { return m.Contexts })
			r.StrayContexts = append(r.StrayContexts, straysAmong(host, contexts)...)
		}
	}
	slices.SortStableFunc(r.StrayContexts, func(a, b model.StrayContext) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), cmp.Compare(*a.Rank, *b.Rank), cmp.Compare(a.Owner, b.Owner))
	})
}

// straysAmong takes one node's contexts.
func straysAmong(host string, contexts []trace.CardContext) (strays []model.StrayContext) {
	working := lo.Filter(contexts, func(c trace.CardContext, _ int) bool { return c.Works && c.Rank != nil })
	for _, c := range contexts {
		// Until it is seen to work somewhere, any card may be its own.
		if c.Works || c.Rank == nil || !slices.ContainsFunc(working, func(own trace.CardContext) bool { return own.PID == c.PID }) {
			continue
		}
		owner, isOwned := lo.Find(working, func(other trace.CardContext) bool {
			// Before PyTorch 2.5 a card has no UUID.
			isSameCard := ptr.Equal(other.UUID, c.UUID) && (c.UUID != nil || other.Card == c.Card)
			return isSameCard && *other.Rank != *c.Rank && ptr.Equal(other.Restart, c.Restart)
		})
		if isOwned {
			strays = append(strays, model.StrayContext{Host: host, Owner: *owner.Rank, CardContext: c})
		}
	}
	return strays
}
