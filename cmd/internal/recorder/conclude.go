//go:build linux && cgo

package recorder

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// peersWait lets recorders that end together see each other through a network file system.
	peersWait = 500 * time.Millisecond
	// A recorder whose manifest is older than deadAfter is not going to close it.
	deadAfter = 30 * time.Second
	// rowsWait is for reading the rows of recorders that left no snapshot. An epilog leaves less time than a launcher.
	rowsWait, detachedRowsWait = 4 * time.Second, 400 * time.Millisecond
)

// conclude saves the run's report, and gives the text to print, if that falls to this recorder.
func conclude(recorder *tracer.Recorder, request Request, own *report.Summary, self trace.Manifest) []byte {
	save := func(summary *report.Summary) []byte {
		var text bytes.Buffer
		_ = summary.WriteText(&text)
		recorder.WriteReport(text.Bytes())
		if self.Closed {
			fmt.Fprintf(&text, "\nSaved in %s\n", request.Dir)
		}
		return text.Bytes()
	}
	if !self.Closed {
		return save(own)
	}
	together := request.Tasks > 0 || request.Detached
	peers := countPeers(request.Dir, self)
	if len(peers.manifests) < 2 && !together {
		return save(own)
	}
	for deadline := time.Now().Add(peersWait); together && !peers.areDone(request.Tasks) && time.Now().Before(deadline); peers = countPeers(request.Dir, self) {
		time.Sleep(peersWait / 10)
	}
	if !recorder.ClaimReport(peers.closed) && together {
		return nil
	}
	text := save(gather(request, own, peers))
	// One that closed meanwhile may have saved its fuller report first.
	for reported := peers.closed; ; reported = peers.closed {
		if peers = countPeers(request.Dir, self); peers.closed <= reported {
			break
		}
		save(gather(request, own, peers))
		if together {
			return nil
		}
	}
	if together && !peers.areDone(request.Tasks) && (peers.live > 0 || time.Since(peers.earliest) < deadAfter) {
		return nil
	}
	return text
}

type peers struct {
	// manifests and closed cover the whole run, and the rest only this recorder's attempt.
	manifests []trace.Manifest
	closed    int

	started, live int
	earliest      time.Time
}

func countPeers(dir string, self trace.Manifest) (p peers) {
	if run, err := trace.Open(dir); err == nil {
		p.manifests = run.Manifests
	}
	p.earliest = time.Now()
	for _, attempt := range trace.Attempts(p.manifests) {
		own := slices.ContainsFunc(attempt, func(m trace.Manifest) bool { return m.Recorder == self.Recorder })
		for _, m := range attempt {
			if m.Closed {
				p.closed++
			}
			// Steps of one job may run side by side, and each prints a report.
			if own && reflect.DeepEqual(stepOf(m), stepOf(self)) {
				p.add(m)
			}
		}
	}
	return p
}

func stepOf(m trace.Manifest) *string {
	if m.Job == nil {
		return nil
	}
	return m.Job.Step
}

func (p *peers) add(m trace.Manifest) {
	p.started++
	if m.StartedAt.Before(p.earliest) {
		p.earliest = m.StartedAt
	}
	if !m.Closed && time.Since(m.UpdatedAt) < deadAfter {
		p.live++
	}
}

func (p peers) areDone(tasks int) bool { return p.live == 0 && p.started >= tasks }

// gather falls back on this recorder's own rows, in a report that says who else there is.
func gather(request Request, own *report.Summary, p peers) *report.Summary {
	if len(p.manifests) < 2 {
		return own
	}
	gathered := make(chan *report.Summary, 1)
	go func() {
		whole, _ := report.Gather(request.Dir)
		gathered <- whole
	}()
	var late <-chan time.Time
	if p.closed < len(p.manifests) {
		late = time.After(map[bool]time.Duration{false: rowsWait, true: detachedRowsWait}[request.Detached])
	}
	select {
	case whole := <-gathered:
		if whole != nil {
			return whole
		}
	case <-late:
	}
	for _, m := range p.manifests {
		m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{
			What: "the other recorders' figures", Why: "there was no time to read their rows", Remedy: "run `gpuprof report " + request.Dir + "`",
		})
		own.AddManifest(m)
	}
	return own
}
