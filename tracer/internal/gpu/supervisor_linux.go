package gpu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// maxAvoided bounds the restarts, since each may leave a process stuck in the driver.
const maxAvoided = 3

var errUnanswered = driver.NewReason("NVML had not answered when the job ended", driver.CheckCard)

// supervisor is the watchdog of the process that calls NVML. When a card hangs or crashes that,
// another takes over that leaves the card alone.
type supervisor struct {
	helper wire.Client
	// Without persistence mode NVML takes seconds to wake each card.
	startTimeout, timeout time.Duration
	hasAnswered           bool
	// avoided has what went wrong with each such card, by index.
	avoided map[int]driver.Reason
}

func newSupervisor(start wire.Starter, startTimeout, timeout time.Duration) *supervisor {
	return &supervisor{
		helper:       wire.Client{Name: "the GPU sampler", Start: start},
		startTimeout: startTimeout, timeout: timeout, avoided: map[int]driver.Reason{},
	}
}

func (s *supervisor) ask(ctx context.Context, request driver.Request) (*driver.Reply, error) {
	request.Avoid = s.avoided
	last, err := s.watch(ctx, request, lo.Ternary(s.hasAnswered, s.timeout, s.startTimeout))
	switch s.hasAnswered = err == nil; {
	case err == nil && last.Reply.Failure != nil:
		return nil, *last.Reply.Failure
	case err == nil || last.Touching == nil || ctx.Err() != nil || len(s.avoided) == maxAvoided:
		return last.Reply, err
	}
	s.helper.Close()
	s.avoided[*last.Touching] = driver.ReasonOf(err)
	return s.ask(ctx, request)
}

// watch gives the last message about a request, which has a Reply unless there is an error.
func (s *supervisor) watch(ctx context.Context, request driver.Request, timeout time.Duration) (driver.Message, error) {
	const ticks = 10
	watched, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		// In many short waits, so that being suspended is not taken for a hang.
		for range ticks {
			select {
			case <-watched.Done():
				return
			case <-time.After(timeout / ticks):
			}
		}
		cancel(driver.NewReason(fmt.Sprintf("NVML hung for %v", timeout), driver.CheckCard))
	}()
	var last driver.Message
	began := time.Now()
	err := driver.Ask.Stream(watched, &s.helper, request, func(m driver.Message) bool {
		last = m
		return m.Reply == nil
	})
	switch {
	case errors.As(err, new(wire.EndedError)):
		err = driver.NewReason(err.Error(), driver.CheckCard)
	case err != nil && ctx.Err() != nil && time.Since(began) > timeout/ticks:
		err = errUnanswered
	case errors.Is(err, context.Canceled):
		err = context.Cause(watched)
	}
	return last, err
}

// listTimeout is short of the sampler's, since someone is waiting.
const listTimeout = 20 * time.Second

// Inventory is what NVML says of the node's cards. It leaves out what sysfs
// knows: NUMANode and NearestNIC.
type Inventory struct {
	Driver *string
	// Cards has no more than the Index of one that does not answer.
	Cards []trace.Accelerator
	// Failure is why NVML gave no cards, or not all of them.
	Failure *trace.Unmeasured
}

// List asks NVML for its cards, through a helper of its own.
func List(ctx context.Context, start wire.Starter) Inventory {
	server := newSupervisor(start, listTimeout, listTimeout)
	defer server.helper.Close()
	reply, err := server.ask(ctx, driver.Request{Inventory: true})
	if err != nil && ctx.Err() != nil {
		err = driver.NewReason("NVML did not answer in time", driver.CheckCard)
	}
	if err != nil {
		return Inventory{Failure: new(driver.Explain(driver.Everything, err))}
	}
	inventory := Inventory{Driver: reply.Driver, Cards: reply.Inventory}
	if device, found := lo.Find(reply.Devices, func(d driver.Device) bool { return d.Problem != nil }); found {
		inventory.Failure = new(driver.Explain(fmt.Sprintf("GPU %d", device.Index), *device.Problem))
	}
	return inventory
}
