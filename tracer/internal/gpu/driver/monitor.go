//go:build linux

package driver

import (
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// monitor is the state of the sampler process.
type monitor struct {
	driver *string
	cards  []*card
	xids   xids
	touch  func(index int)
	// rounds counts the requests, to take turns at what is slow to read.
	rounds int
}

func openMonitor(avoid []int, touch func(index int)) (*monitor, error) {
	if err := openLibrary(); err != nil {
		return nil, err
	}
	count, err := result(nvml.DeviceGetCount())
	if err != nil {
		return nil, err
	}
	m := &monitor{driver: optional(nvml.SystemGetDriverVersion()), touch: touch}
	for index := range count {
		if slices.Contains(avoid, index) {
			m.cards = append(m.cards, unanswering(index, errAvoided))
			continue
		}
		touch(index)
		m.cards = append(m.cards, openCard(index)...)
	}
	return m, nil
}

// answer reads only the process lists of a card that it is not asked to sample.
func (m *monitor) answer(request Request) Reply {
	reply := Reply{Driver: m.driver}
	m.rounds++
	m.xids.collect(m.cards)
	for _, c := range m.cards {
		if c.handle != nil {
			m.touch(c.Index)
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
