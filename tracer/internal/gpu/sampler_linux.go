// Package gpu samples the cards of one job.
//
// A call into NVML can hang or kill its process, so only package driver makes any, in a
// subprocess. A Sampler tells it which cards are the job's, and collects its rows.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/owner"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

var (
	errTooShort  = driver.NewReason("the job ended before the first sample", "profile a longer run")
	errTurnedOff = driver.NewReason("GPU sampling was turned off", "leave out --gpus none")
)

// Options configures a Sampler.
type Options struct {
	// Numbering, if set, says that GPUs came from Slurm, and not from the user.
	Numbering *owner.Numbering
	// Start starts the process that calls NVML.
	Start wire.Starter
	// Unchecked leaves a wrong value of GPUs to Describe, and so spares Start the wait for NVML.
	Unchecked bool
	Origin    trace.Origin
	// Epoch is the wall time at which CLOCK_MONOTONIC read zero.
	Epoch time.Time
	// Interval is one second if zero, and never less than 200 ms.
	Interval time.Duration
	// GPUs is the value of --gpus.
	GPUs string
	// Helper reads the Exporter, if there is one.
	Exporter *url.URL
	Helper   *wire.Client
}

type limits struct {
	startTimeout, pollTimeout, scrapeEvery time.Duration
	// checkTimeout is how long a job waits to hear whether the cards named for it exist.
	checkTimeout time.Duration
	// closeGrace is how long Close waits for a last sample.
	closeGrace  time.Duration
	queuedRows  int
	inContainer func() bool
}

var defaultLimits = limits{
	startTimeout: time.Minute, pollTimeout: 10 * time.Second, scrapeEvery: 2 * time.Second,
	checkTimeout: 5 * time.Second, closeGrace: 100 * time.Millisecond, queuedRows: 4096, inContainer: inContainer,
}

// Sampler samples a job's cards. Its methods are safe for concurrent use, and
// none waits for NVML.
type Sampler struct {
	opts    Options
	limits  limits
	closing context.Context
	close   context.CancelFunc
	// listed closes when NVML first answers, and done when sampling is over.
	listed, done chan struct{}

	mu       sync.Mutex
	job      *owner.Job
	accounts map[string]*account
	chosen   []*account
	// exporter starts when a card first needs it.
	exporter  *dcgm.Exporter
	inventory Inventory
	rows      []trace.GPU
	// dropped counts the rows that were not taken in time.
	dropped            int64
	hasListed, sampled bool
	// doubt is why some cards may be missing, and failure why sampling ended early.
	doubt, failure error
}

// Start begins sampling. It fails only for a value of GPUs that
// cannot work. Whatever else goes wrong becomes a reason in Describe.
func Start(opts Options) (*Sampler, error) { return start(opts, defaultLimits) }

func start(opts Options, limits limits) (*Sampler, error) {
	named, err := owner.ParseList(opts.GPUs)
	if err != nil {
		return nil, err
	}
	opts.Interval = max(cmp.Or(opts.Interval, time.Second), shortestInterval)
	s := &Sampler{
		opts: opts, limits: limits, listed: make(chan struct{}), done: make(chan struct{}),
		job: owner.New(named, limits.inContainer()), accounts: map[string]*account{},
	}
	s.closing, s.close = context.WithCancel(context.Background())
	s.job.Numbering = opts.Numbering
	if named != nil && len(named) == 0 {
		s.failure = errTurnedOff
		close(s.done)
		return s, nil
	}
	go s.run()
	if len(named) > 0 && named[0] != "all" && !opts.Unchecked {
		if err := s.checkNamed(); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// checkNamed refuses cards that are certainly not there. A card that is only
// slow or faulty must not keep a job from starting.
func (s *Sampler) checkNamed() error {
	select {
	case <-s.listed:
	case <-s.done:
	case <-time.After(s.limits.checkTimeout):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, err := range []error{s.doubt, s.failure} {
		if r, ok := errors.AsType[driver.Reason](err); ok && r.Remedy != driver.CheckCard {
			return fmt.Errorf("cannot use --gpus: %s; %s", r.Why, r.Remedy)
		}
	}
	return nil
}

// Change takes the next thing that happened in the job's process tree. A process's cards stay the job's after its exit.
func (s *Sampler) Change(c tree.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case c.Kind == tree.Identified:
		s.job.AddProcess(c.PID, c.Environ, tree.HasOwnNamespace(c.PID, "mnt"))
	case c.Kind == tree.Mapped && c.IsCUDA():
		s.job.UsesCUDA(c.PID)
	case c.Kind == tree.Exited:
		s.job.RemoveProcess(c.PID)
	}
}

// CardsOf gives the UUIDs of the cards that a process is known to use.
func (s *Sampler) CardsOf(pid int32) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.job.CardsOf(pid)
}

// Take returns the rows sampled since the last call.
func (s *Sampler) Take() []trace.GPU {
	s.mu.Lock()
	defer s.mu.Unlock()
	rows := s.rows
	s.rows = nil
	return rows
}

// Describe says what has and has not been measured so far.
func (s *Sampler) Describe(m *trace.Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasListed {
		m.Sources["gpu"] = "nvml"
	}
	m.Hardware.Driver, m.Hardware.Accelerators = s.inventory.Driver, s.inventory.Cards
	m.GPUs, m.Losses["gpu_samples_dropped"] = s.job.Describe(), s.dropped
	for i, g := range m.GPUs {
		m.GPUs[i].Sources = maps.Clone(s.accounts[g.UUID].sources)
	}
	var lacks []trace.Unmeasured
	if s.failure != nil {
		lacks = append(lacks, driver.Explain(lostPart(s.sampled), s.failure))
	}
	if s.doubt != nil {
		what := lo.Ternary(len(s.chosen) > 0, "some of the job's GPUs", driver.Everything)
		lacks = append(lacks, driver.Explain(what, s.doubt))
	}
	lacks = append(lacks, explainAll(s.chosen, s.exporter)...)
	if len(lacks) == 0 && !s.sampled && s.closing.Err() != nil {
		lacks = append(lacks, driver.Explain(driver.Everything, errTooShort))
	}
	m.AddUnmeasured(lacks...)
}

// Why says what keeps a column from all of a card's samples, or is nil. With no column, it says why it has none.
func (s *Sampler) Why(uuid, column string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.accounts[uuid]
	switch {
	case s.failure != nil && !s.sampled:
		return s.failure
	case a == nil:
		return s.doubt
	case a.ended != nil && len(a.sources) == 0:
		return a.ended
	}
	for _, gap := range a.gaps {
		if gap.Column == column && a.sources[column] == "" {
			return gap.Reason
		}
	}
	return nil
}

// Close allows about 100 ms for a last sample, then ends the subprocess.
// Take and Describe still work afterwards.
func (s *Sampler) Close() {
	s.close()
	<-s.done
}
