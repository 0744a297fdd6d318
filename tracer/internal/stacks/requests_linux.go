package stacks

import (
	"context"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	lookEvery = time.Second
	// An answer stays in the manifest for keptFor, and a stall's stacks until they are staleAfter old.
	keptFor, staleAfter = int64(time.Minute), int64(5 * time.Second)
)

// dumps is the stacks of one moment, for `gpuprof stacks` and for hangs.
type dumps struct {
	requests <-chan string
	// asked is the request that is being answered, and answered the last that was.
	asked, answered     string
	isWanted, isDumping bool
	groups              []trace.StackGroup
	takenAt, answeredAt int64
}

// watchRequests has a goroutine, since a file system can stall.
func watchRequests(ctx context.Context, dir string) <-chan string {
	requests := make(chan string, 1)
	go func() {
		for ticks, last := time.Tick(lookEvery), ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if id := layout.StacksRequestID(dir); id != "" && id != last && len(requests) == 0 {
				requests <- id
				last = id
			}
		}
	}()
	return requests
}

func (d *dumps) isDumpDue() bool {
	select {
	case d.asked = <-d.requests:
	default:
	}
	return d.isWanted || d.asked != ""
}

func (s *Source) noteDump(groups []trace.StackGroup) {
	if s.asked != "" {
		s.answered, s.answeredAt, s.job.FlushManifest = s.asked, s.now, true
	}
	if s.isWanted || s.asked != "" {
		s.groups, s.takenAt = groups, s.now
	}
	s.asked, s.isWanted = "", false
}

// Refresh asks for a new dump, and gives the latest if that is recent.
func (d *dumps) Refresh(now int64) []trace.StackGroup {
	d.isWanted = true
	if now-d.takenAt > staleAfter {
		return nil
	}
	return d.groups
}

func (d *dumps) forManifest(now int64) *trace.StackDump {
	switch {
	case d.answered != "" && now-d.answeredAt < keptFor:
		return &trace.StackDump{Request: d.answered, Groups: d.groups}
	case d.groups != nil && now-d.takenAt < staleAfter:
		return &trace.StackDump{Groups: d.groups}
	}
	return nil
}
