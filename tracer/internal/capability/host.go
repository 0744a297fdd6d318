//go:build linux && cgo

package capability

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	hostInterval = 200 * time.Millisecond
	// hostRows leaves time for power, which takes two readings, and for a slow sensor to be noticed.
	hostRows    = 4
	hostTimeout = 5 * time.Second
)

// hostAttempt is a short recording of this process, as if it were a job.
type hostAttempt struct {
	rows       []trace.Host
	ports      []trace.Port
	unmeasured []trace.Unmeasured
}

func tryHost() (a hostAttempt) {
	pid := int32(os.Getpid())
	sampler := host.Start(host.Options{PID: pid, Interval: hostInterval})
	sampler.AddProcess(pid)
	take := func() {
		rows, ports := sampler.Take()
		a.rows, a.ports = append(a.rows, rows...), append(a.ports, ports...)
	}
	for start := time.Now(); len(a.rows) < hostRows && time.Since(start) < hostTimeout; take() {
		time.Sleep(hostInterval / 4)
	}
	sampler.Close()
	take()
	a.unmeasured = sampler.Status().Unmeasured
	return a
}

// hostFigure goes by the sampler's own reason, under the figure's id, and else by absent.
func hostFigure(id, source string, has func(trace.Host) bool, absent Result) func(*trial) Result {
	return func(t *trial) Result {
		if slices.ContainsFunc(t.host.rows, has) {
			return works(source)
		}
		for _, u := range t.host.unmeasured {
			if u.ID == id {
				return fails(u.Why, u.Remedy)
			}
		}
		if len(t.host.rows) == 0 {
			return unknown("/proc gave no answer in time", "look for a stuck driver or process in dmesg")
		}
		return absent
	}
}

func (t *trial) infiniBand() Result {
	counting := 0
	for _, port := range t.Hardware.Ports {
		if slices.ContainsFunc(t.host.ports, func(row trace.Port) bool {
			return row.Device == port.Device && int(row.Port) == port.Port && row.RXBytes != nil
		}) {
			counting++
		} else if port.State == nil || *port.State != "DOWN" {
			return fails(fmt.Sprintf("%s/%d gave no byte counts", port.Device, port.Port),
				fmt.Sprintf("check that /sys/class/infiniband/%s/ports/%d/counters can be read", port.Device, port.Port))
		}
	}
	switch {
	case len(t.Hardware.Ports) == 0:
		return fails("no port in /sys/class/infiniband", "if the node has one, load its driver, such as mlx5_ib")
	case counting == 0:
		return fails("every port is down", "check the cables and the switch")
	}
	return works("sysfs")
}
