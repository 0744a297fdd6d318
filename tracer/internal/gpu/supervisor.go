//go:build linux

package gpu

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

// maxAvoided bounds the restarts, since each may leave a process stuck in the driver.
const maxAvoided = 3

// supervisor keeps a subprocess going. When a card hangs or crashes it, another
// takes over that leaves that card alone.
type supervisor struct {
	dropsCapabilities bool
	command, env      []string
	// Without persistence mode NVML takes seconds to wake each card.
	startTimeout, timeout time.Duration

	current *subprocess
	// avoided has what went wrong with each such card, by index.
	avoided map[int]error
}

func (s *supervisor) ask(ctx context.Context, request driver.Request) (*driver.Reply, error) {
	for {
		timeout := s.timeout
		if s.current == nil {
			var err error
			if s.current, err = spawn(s.command, s.env, s.dropsCapabilities); err != nil {
				return nil, err
			}
			timeout, request.Avoid = s.startTimeout, slices.Collect(maps.Keys(s.avoided))
		}
		reply, err := s.current.ask(ctx, request, timeout)
		culprit := s.current.touching.Load()
		if err == nil || culprit == nil || ctx.Err() != nil || len(s.avoided) == maxAvoided {
			return reply, err
		}
		s.close()
		if s.avoided == nil {
			s.avoided = map[int]error{}
		}
		s.avoided[*culprit] = err
	}
}

func (s *supervisor) close() {
	if s.current != nil {
		s.current.kill()
		s.current = nil
	}
}
