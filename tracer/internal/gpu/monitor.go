//go:build linux

package gpu

import "slices"

// monitor is the state of the sampler process.
type monitor struct {
	driver  *string
	node    node
	sampled []*card
	missing gaps
}

func openMonitor() (*monitor, error) {
	if err := openLibrary(); err != nil {
		return nil, err
	}
	cards, err := listCards()
	if err != nil {
		return nil, err
	}
	return &monitor{driver: driverVersion(), node: node{cards: cards}}, nil
}

// poll finds the job's cards and samples them. Of any other card it reads only
// the process lists.
func (m *monitor) poll(j job) reply {
	for _, c := range m.node.cards {
		if !c.ranJob && c.device != nil && len(j.PIDs) > 0 {
			c.ranJob = runsAny(c.device, j.PIDs)
		}
	}
	cards, doubt := m.node.choose(j.Views)
	answer := reply{Working: true, Driver: m.driver, Cards: len(cards)}
	for _, c := range cards {
		if !slices.Contains(m.sampled, c) {
			c.beginWindow()
			answer.NewCards = true
		} else if monotonic()-c.since >= shortestWindow {
			answer.Samples = append(answer.Samples, c.sample(&m.missing))
		}
	}
	m.sampled = cards

	answer.Unmeasured = m.missing.unmeasured()
	if doubt != nil {
		what := everything
		if len(cards) > 0 {
			what = "some of the job's GPUs"
		}
		answer.Unmeasured = append(answer.Unmeasured, explain(what, doubt))
	}
	return answer
}
