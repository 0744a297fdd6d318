// Package finalreport decides which of a run's recorders saves and prints the report when they end.
// They never talk: each counts the others' manifests, and a claim in the directory settles ties.
package finalreport

import (
	"bytes"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report"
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

// Recorder is as tracer.Recorder, after Stop.
type Recorder interface {
	ClaimReport(closed int) bool
	WriteReport(text []byte)
}

// Ending is one recorder's.
type Ending struct {
	Recorder Recorder
	Files    Files
	Dir      string
	// Own has the recorder's rows, and Self is its last manifest.
	Own  *report.Summary
	Self trace.Manifest
	// Tasks and Detached are as in protocol.Request.
	Tasks    int
	Detached bool
}

// Conclude saves the run's report, and gives the text to print, if that falls to this recorder.
func (e Ending) Conclude() []byte {
	if !e.Self.Closed {
		return e.save(textOf(e.Own))
	}
	together := e.Tasks > 0 || e.Detached
	if census := e.Files.Census(e.Self.Recorder); census.Recorders > smallRun {
		return e.concludeInCrowd(census, together)
	}
	count := e.Files.Count(e.Self)
	if count.Recorders < 2 && !together {
		return e.save(textOf(e.Own))
	}
	if together {
		count = e.await(count, peersWait, e.allDone)
	}
	if !e.Recorder.ClaimReport(count.Closed) && together {
		return nil
	}
	return e.report(count, together)
}

// await counts again until it is content, or the wait is over.
func (e Ending) await(count Count, wait time.Duration, isContent func(Count) bool) Count {
	for deadline := time.Now().Add(wait); !isContent(count) && time.Now().Before(deadline); {
		time.Sleep(peersWait / 10)
		count = e.Files.Count(e.Self)
	}
	return count
}

// report saves that of the whole run, and gives it unless a later recorder will.
func (e Ending) report(count Count, together bool) []byte {
	text := e.save(e.gather(count))
	// One that closed meanwhile may have saved its fuller report first.
	for {
		reported := count.Closed
		count = e.Files.Count(e.Self)
		if count.Closed <= reported {
			break
		}
		e.save(e.gather(count))
		if together {
			return nil
		}
	}
	moreMayCome := count.Live > 0 || time.Since(count.Earliest) < deadAfter
	if together && !e.allDone(count) && moreMayCome {
		return nil
	}
	return text
}

func (e Ending) allDone(c Count) bool { return c.Live == 0 && c.Started >= e.Tasks }

func (e Ending) save(text []byte) []byte {
	e.Recorder.WriteReport(text)
	if e.Self.Closed {
		return fmt.Appendf(text, "\nSaved in %s\n", e.Dir)
	}
	return text
}

// gather falls back on this recorder's own rows, in a report that says who else there is.
func (e Ending) gather(c Count) []byte {
	if c.Recorders < 2 {
		return textOf(e.Own)
	}
	var wait time.Duration
	if c.Closed != c.Recorders {
		wait = lo.Ternary(e.Detached, detachedRowsWait, rowsWait)
	}
	if text := e.Files.Report(wait); text != nil {
		return text
	}
	for _, m := range append(e.Files.Manifests(), e.Self) {
		m.Unmeasured = append(m.Unmeasured, trace.Unmeasured{
			ID: "other_recorders", What: "the other recorders' figures",
			Why: "there was no time to read their rows", Remedy: "run `gpuprof report " + e.Dir + "`",
		})
		e.Own.AddManifest(m)
	}
	return textOf(e.Own)
}

func textOf(summary *report.Summary) []byte {
	var text bytes.Buffer
	_ = summary.WriteText(&text)
	return text.Bytes()
}
