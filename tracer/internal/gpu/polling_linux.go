package gpu

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

const (
	// shortestInterval also separates finding a card from its first sample.
	shortestInterval = 200 * time.Millisecond
	// eagerPolls is how often to look for a first card at the shortest interval.
	eagerPolls = 10
	// pollsPerSearch spaces out the later searches of the job's open files.
	pollsPerSearch = 5
)

func (s *Sampler) run() {
	defer close(s.done)
	abandoned, abandon := context.WithCancel(context.Background())
	defer abandon()
	context.AfterFunc(s.closing, func() { time.AfterFunc(s.limits.closeGrace, abandon) })
	server := newSupervisor(s.opts.Start, s.limits.startTimeout, s.limits.pollTimeout)
	defer server.helper.Close()

	err := s.poll(abandoned, server)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(err, context.Canceled) {
		s.failure = err
		slog.Debug("GPU sampling ended", "why", err)
	}
}

func (s *Sampler) poll(ctx context.Context, server *supervisor) error {
	var request driver.Request
	for polls := 1; ; polls++ {
		last, began := s.closing.Err() != nil, time.Now()
		// The inventory is slow to read, so it waits until the first cards are being sampled.
		request.Inventory = polls == 2
		reply, err := server.ask(ctx, request)
		if err != nil {
			return err
		}
		if len(reply.Devices) > 0 && (polls <= eagerPolls || polls%pollsPerSearch == 0) {
			s.searchOpenFiles()
		}
		asked := request.Sample
		request.Sample = s.accept(ctx, reply, server.avoided)
		if polls == 1 {
			close(s.listed)
			continue
		}
		delay := s.opts.Interval
		switch {
		case last:
			return nil
		case !lo.Every(asked, request.Sample):
			continue // to begin the new cards' intervals
		case len(asked) > 0 && !s.hasSampled(), len(asked) == 0 && polls < eagerPolls:
			delay = shortestInterval
		}
		select {
		case <-time.After(max(delay-time.Since(began), shortestInterval)):
		case <-s.closing.Done():
		}
	}
}

// hasSampled reports whether every card has had its first sample, or never will.
func (s *Sampler) hasSampled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.EveryBy(s.chosen, func(a *account) bool { return a.ended != nil || len(a.sources)+len(a.gaps) > 0 })
}

func (s *Sampler) searchOpenFiles() {
	s.mu.Lock()
	pids := s.job.Unplaced()
	s.mu.Unlock()
	for _, pid := range pids {
		minors := openMinors(pid)
		s.mu.Lock()
		s.job.Holds(pid, minors)
		s.mu.Unlock()
	}
}

// accept takes a reply, and gives the UUIDs to sample from now on.
func (s *Sampler) accept(ctx context.Context, reply *driver.Reply, avoided map[int]driver.Reason) (uuids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasListed, s.inventory.Driver = true, reply.Driver
	if reply.Inventory != nil {
		s.inventory.Cards = reply.Inventory
	}
	s.job.Observe(reply.Devices)
	var devices []driver.Device
	devices, s.doubt = s.job.Choose()
	s.chosen = nil
	for _, device := range devices {
		a := s.accounts[device.UUID]
		if a == nil {
			a = &account{device: device, sources: map[string]string{}}
			s.accounts[device.UUID] = a
			slog.Debug("card chosen", "uuid", device.UUID, "name", device.Name, "of", len(reply.Devices))
		}
		if reason, isAvoided := avoided[device.Index]; isAvoided {
			a.ended = reason
		}
		s.chosen, uuids = append(s.chosen, a), append(uuids, device.UUID)
	}
	for _, sample := range reply.Samples {
		// A card may have turned out to be another job's since it was asked for.
		if i := slices.Index(uuids, sample.Row.UUID); i >= 0 {
			s.add(ctx, s.chosen[i], &sample)
		}
	}
	return uuids
}

func (s *Sampler) add(ctx context.Context, a *account, sample *driver.Sample) {
	s.sampled = true
	a.note(sample)
	if s.opts.Exporter != nil && a.wantsExporter() {
		if s.exporter == nil {
			s.exporter = dcgm.Start(ctx, s.opts.Exporter, s.opts.Helper, s.limits.scrapeEvery)
		}
		a.addExported(s.exporter, sample)
	}
	row := sample.Row
	row.Origin, row.Time = s.opts.Origin, s.opts.Epoch.Add(sample.Monotonic).UTC().Truncate(time.Microsecond)
	row.OtherProcesses = s.job.Others(row.UUID)
	if row.OtherProcesses != nil {
		a.sources["other_processes"] = "nvml"
	}
	if len(s.rows) < s.limits.queuedRows {
		s.rows = append(s.rows, row)
	} else {
		s.dropped++
	}
}

// inContainer reports whether this process is in a pid namespace other than the
// host's, whose number is the same on every kernel.
func inContainer() bool {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return err == nil && namespace != "pid:[4026531836]"
}

// openMinors gives the N of each /dev/nvidiaN that a process has open.
func openMinors(pid int32) []int {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return nil
	}
	paths, _ := process.FileDescriptorTargets()
	return lo.FilterMap(paths, func(path string, _ int) (int, bool) {
		number, isDevice := strings.CutPrefix(path, "/dev/nvidia")
		minor, err := strconv.Atoi(number)
		return minor, isDevice && err == nil
	})
}
