package explore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Launch is the processes that trained side by side. Step numbers start again in each attempt, after
// each restart, and in each program of a script, so those are drawn apart.
type Launch struct {
	Name     string `json:"name"`
	LastStep int64  `json:"lastStep"`

	ranks []model.Rank
}

// Launches has the earliest first.
func Launches(r *model.Report) (all []*Launch) {
	type series struct {
		attempt int
		restart int32
	}
	type place struct {
		series
		host string
	}
	type key struct {
		series
		turn int
	}
	byKey, turns, busyUntil := map[key]*Launch{}, map[place]int{}, map[place]time.Time{}
	// Nodes' clocks may disagree, so each node counts its own turns.
	for _, rank := range slices.SortedStableFunc(slices.Values(r.Ranks), func(a, b model.Rank) int { return a.StartedAt.Compare(b.StartedAt) }) {
		at := place{series{ptr.Deref(rank.Attempt, 1), ptr.Deref(rank.Restart, 0)}, rank.Host}
		if rank.StartedAt.After(busyUntil[at]) && !r.Job.Imported {
			turns[at]++
		}
		busyUntil[at] = stats.Later(busyUntil[at], endOf(rank))
		own := key{at.series, turns[at]}
		if byKey[own] == nil {
			byKey[own] = &Launch{Name: rank.StartedAt.UTC().Format(time.DateTime) + " UTC"}
			if len(r.Attempts) > 1 {
				byKey[own].Name += fmt.Sprint(", attempt ", at.attempt)
			}
			if at.restart > 0 {
				byKey[own].Name += fmt.Sprint(", restart ", at.restart)
			}
			all = append(all, byKey[own])
		}
		byKey[own].ranks, byKey[own].LastStep = append(byKey[own].ranks, rank), max(byKey[own].LastStep, rank.Steps-1)
	}
	for _, l := range all {
		l.Name += ": " + units.Counted(l.LastStep+1, "step")
		// A report on some steps alone has fewer than their numbers say.
		if n := len(r.Steps.History); r.Part != nil && n > 0 {
			l.LastStep = r.Steps.History[n-1].To
		}
		slices.SortStableFunc(l.ranks, func(a, b model.Rank) int { return cmp.Compare(ptr.Deref(a.Rank, 0), ptr.Deref(b.Rank, 0)) })
	}
	return all
}

// endOf leaves out evaluation, so it may be early.
func endOf(rank model.Rank) time.Time {
	ns := rank.WarmupNS
	if rank.Duration != nil {
		ns += (rank.Steps - rank.Warmup) * rank.Duration.MeanNS
	}
	return rank.StartedAt.Add(time.Duration(ns))
}

// Of narrows a report's ranks and rows to the launch's. A process of another launch may have had the same pid.
func (l *Launch) Of(r *model.Report) *model.Report {
	type life struct{ from, until time.Time }
	lives := map[trace.ProcessID]life{}
	for _, rank := range l.ranks {
		lives[rank.ID()] = life{from: rank.StartedAt}
	}
	for _, other := range r.Ranks {
		id := other.ID()
		if own, isOurs := lives[id]; isOurs && other.StartedAt.After(own.from) && (own.until.IsZero() || other.StartedAt.Before(own.until)) {
			lives[id] = life{own.from, other.StartedAt}
		}
	}
	isOurs := func(k trace.Key) bool {
		if k.OfNode {
			return true
		}
		own, isKnown := lives[trace.ProcessID{Host: k.Host, PID: k.PID}]
		isWithin := !k.Start.Before(own.from) && (own.until.IsZero() || k.Start.Before(own.until))
		return isKnown && (isWithin || k.Start.IsZero())
	}
	narrowed := *r
	narrowed.Ranks = l.ranks
	narrowed.Scan = func(ctx context.Context, first, last int64, visit func(trace.Rows), tables ...string) []error {
		return r.Scan(ctx, first, last, func(rows trace.Rows) { visit(rows.Filter(isOurs)) }, tables...)
	}
	return &narrowed
}
