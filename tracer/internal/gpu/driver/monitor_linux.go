package driver

//go:generate ./names.sh

// #cgo LDFLAGS: -ldl
import "C" // For forward_linux.c.

import (
	"slices"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuprof/gpuprof/tracer/wire"
)

// Ask answers a Request with Messages, of which the last has the Reply.
var Ask = wire.NewStream("nvml", new(monitor).serve)

// monitor is the state of the sampler process.
type monitor struct {
	mu sync.Mutex
	// failure is why NVML did not start.
	failure error
	driver  *string
	cards   []*card
	xids    xids
	// rounds counts the requests, to take turns at what is slow to read.
	rounds int
}

func (m *monitor) serve(request Request, send func(Message) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	touch := func(index int) { _ = send(Message{Touching: &index}) }
	if m.rounds++; m.rounds == 1 {
		m.failure = m.open(request.Avoid, touch)
	}
	_ = send(Message{Reply: m.answer(request, touch)})
}

// open starts NVML for the life of the process.
func (m *monitor) open(avoid map[int]Reason, touch func(index int)) error {
	if dl.New("libnvidia-ml.so.1", dl.RTLD_LAZY|dl.RTLD_GLOBAL).Open() != nil {
		return errNoLibrary
	}
	if err := check(nvml.Init()); err != nil {
		return err
	}
	count, err := result(nvml.DeviceGetCount())
	if err != nil {
		return err
	}
	m.driver, m.xids = optional(nvml.SystemGetDriverVersion()), xids{registered: map[int]error{}}
	for index := range count {
		if reason, isAvoided := avoid[index]; isAvoided {
			m.cards = append(m.cards, unanswering(index, reason))
			continue
		}
		touch(index)
		m.cards = append(m.cards, openCard(index)...)
	}
	return nil
}

// answer reads only the process lists of a card that it is not asked to sample.
func (m *monitor) answer(request Request, touch func(index int)) *Reply {
	if m.failure != nil {
		return &Reply{Failure: new(ReasonOf(m.failure))}
	}
	reply := &Reply{Driver: m.driver}
	m.xids.collect(m.cards)
	for _, c := range m.cards {
		if c.handle != nil {
			touch(c.Index)
			c.listProcesses()
			if place := slices.Index(request.Sample, c.UUID); place < 0 {
				c.since = 0
			} else {
				m.xids.watch(c)
				c.mayBlock = m.rounds%len(request.Sample) == place
				reply.Samples = append(reply.Samples, c.sample()...)
			}
		}
		if request.Inventory && c.Instance == nil {
			reply.Inventory = append(reply.Inventory, c.describe(m.cards))
		}
		reply.Devices = append(reply.Devices, c.Device)
	}
	return reply
}
