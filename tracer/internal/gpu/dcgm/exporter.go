// Package dcgm takes work figures from a dcgm-exporter, for cards whose NVML has none.
package dcgm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

var (
	errNotYet = driver.NewReason(
		"the exporter gave no reading from wholly within the job, as it refreshes every 30 s by default",
		"run for over a minute, or start it with --collect-interval 1000")
	errFrozen    = driver.NewReason("the exporter's values have stopped changing", "restart it")
	errOtherNode = driver.NewReason("the exporter does not list the card",
		"name the exporter of the node that the job runs on")
	errNoValue = driver.NewReason("the exporter had no value, or one outside 0 to 1", "check its log")
)

// Card is how the exporter names a card. A MIG instance has its parent's UUID.
type Card struct{ UUID, GPUInstance string }

// Exporter scrapes on a goroutine of its own, so none of its methods waits.
type Exporter struct {
	address *url.URL
	// scraper has a helper read the page, since a recorder must not use the network. Its error is the helper's.
	scraper func(context.Context, Request) (Page, error)
	timeout time.Duration
	// now is the clock of each Reading.
	now func() time.Duration

	mu    sync.Mutex
	cards map[Card]*state
}

type state struct {
	tracker
	since time.Duration
	fresh *Reading
	// failure is the last scrape's, and outage that of earlier ones that cost a reading.
	failure, outage error
}

// Start scrapes until ctx is done.
func Start(ctx context.Context, address *url.URL, helper *wire.Client, every time.Duration) *Exporter {
	e := &Exporter{address: address, timeout: 5 * time.Second, now: driver.Now, cards: map[Card]*state{}}
	e.scraper = func(ctx context.Context, request Request) (Page, error) { return scrapeTask.Call(ctx, helper, request) }
	go func() {
		for delay := every / 20; ; delay = every {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
				e.scrape(ctx)
			}
		}
	}()
	return e
}

// Take gives a card's newest reading, once. It never gives one that could
// reach back before the first call for that card.
func (e *Exporter) Take(card Card) *Reading {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.cards[card]
	if s == nil {
		e.cards[card] = &state{since: e.now()}
		return nil
	}
	fresh := s.fresh
	s.fresh = nil
	return fresh
}

// Why says what keeps the fth figure of Work from a card. It gives nil for
// one that was measured, and has been all along.
func (e *Exporter) Why(card Card, f int, measured bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	if s := e.cards[card]; s != nil {
		err = cmp.Or(s.failure, s.lacks(f), s.outage)
	}
	if err == nil && !measured {
		return errNotYet
	}
	return err
}

func (e *Exporter) scrape(ctx context.Context) {
	e.mu.Lock()
	request := Request{URL: e.address.String(), Cards: slices.Collect(maps.Keys(e.cards)), Timeout: e.timeout}
	e.mu.Unlock()
	timed, cancel := context.WithTimeout(ctx, 2*e.timeout)
	defer cancel()
	began := e.now()
	page, err := e.scraper(timed, request)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		page.Failure = innermost(err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, card := range request.Cards {
		switch s := e.cards[card]; {
		case len(page.Cards) != len(request.Cards):
			failure := fmt.Sprintf("the exporter at %s failed (%s)", e.address.Host, page.Failure)
			s.failure = driver.NewReason(failure, "check the address with curl")
		case page.Cards[i] == nil:
			s.failure = errOtherNode
		default:
			s.update(*page.Cards[i], began)
		}
	}
}

func (s *state) update(values ratios, began time.Duration) {
	if began-max(s.seenAt, s.since) > usualRefresh || s.failure == errFrozen {
		s.outage = s.failure
	}
	reading, frozen := s.see(values, began)
	s.failure = nil
	if frozen {
		s.failure = errFrozen
	}
	if reading != nil && reading.From >= s.since && reading.Work != (Work{}) {
		s.fresh = reading
	}
}

// lacks says why the last page had no value for a figure.
func (s *state) lacks(f int) error {
	switch {
	case s.seenAt == 0 || s.last[f].Present && isRatio(s.last[f].Value):
		return nil
	case s.last[f].Present:
		return errNoValue
	}
	missing := lo.FilterMap(fields[:], func(names []string, f int) (string, bool) { return names[0], !s.last[f].Present })
	remedy := "add " + strings.Join(missing, ", ") + " to its counters file"
	return driver.NewReason("the exporter does not collect this", remedy)
}

// usualRefresh is how often an exporter takes new values unless told otherwise.
const usualRefresh = 30 * time.Second

// Work is SM activity, SM occupancy, tensor activity and DRAM activity, in percent.
type Work [4]*float64

// Reading is work that a card did at some time between From and the scrape.
type Reading struct {
	Work Work
	From time.Duration
}

// tracker dates one card's values. The exporter gives no times and repeats its
// values until the next refresh, so only a change shows that they are new.
type tracker struct {
	last   ratios
	seenAt time.Duration
	// refreshedAfter is a time before the refresh that gave the last values. It is
	// known from a change, and otherwise assumes the usual refresh.
	refreshedAfter time.Duration
	changeSeen     bool
	// sameSince is when the values were first seen, or last made a reading.
	sameSince time.Duration
}

// see takes the values of a scrape.
func (t *tracker) see(values ratios, began time.Duration) (reading *Reading, frozen bool) {
	previous := t.seenAt
	t.seenAt = began
	switch {
	case previous == 0 || began-previous > usualRefresh:
		*t = tracker{last: values, seenAt: began, sameSince: began}
	case values != t.last:
		reading = &Reading{Work: values.work(), From: previous - usualRefresh}
		// After a run of zeros, any number of refreshes may have gone unseen.
		if t.changeSeen && (!t.last.work().IsZero() || t.refreshedAfter > reading.From) {
			reading.From = t.refreshedAfter
		}
		t.last, t.refreshedAfter, t.changeSeen, t.sameSince = values, previous, true, began
	case began-t.sameSince < 2*usualRefresh:
	case values.work().IsZero():
		reading = &Reading{Work: values.work(), From: t.sameSince}
		t.sameSince = began
	default:
		// A working card never repeats itself to six digits.
		frozen = true
	}
	return reading, frozen
}

func (r ratios) work() (work Work) {
	for f, field := range r {
		if field.Present && isRatio(field.Value) {
			work[f] = new(math.Round(field.Value*1e5) / 1e3)
		}
	}
	return work
}

// IsZero reports whether no figure is above zero.
func (w Work) IsZero() bool {
	return !slices.ContainsFunc(w[:], func(value *float64) bool { return value != nil && *value > 0 })
}
