//go:build linux && cgo

package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/rundir"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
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
	m := trace.Manifest{Sources: map[string]string{}, Losses: map[string]int64{}}
	sampler.Describe(&m)
	a.unmeasured = m.Unmeasured
	return a
}

// hostFigure goes by the sampler's own reason, under the figure's id, and else by absent.
func hostFigure(id, source string, has func(trace.Host) bool, absent Capability) func(*trial) Capability {
	return func(t *trial) Capability {
		if slices.ContainsFunc(t.host.rows, has) {
			return works(source)
		}
		if u, found := lo.Find(t.host.unmeasured, func(u trace.Unmeasured) bool { return u.ID == id }); found {
			return fails(u.Why, u.Remedy)
		}
		if len(t.host.rows) == 0 {
			return unknown("/proc gave no answer in time", "look for a stuck driver or process in dmesg")
		}
		return absent
	}
}

func (t *trial) infiniBand() Capability {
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

func (t *trial) processes() Capability {
	follower := tree.Follow(os.Getpid(), nil)
	defer follower.Close()
	if follower.Refusal == nil {
		return works("perf events")
	}
	why := follower.Refusal.Error() + "; /proc is polled instead, once a second"
	setting, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	switch paranoia, err := strconv.Atoi(strings.TrimSpace(string(setting))); {
	case err != nil:
		return fails(why, "boot a kernel built with CONFIG_PERF_EVENTS=y")
	case paranoia > 2 && errors.Is(follower.Refusal, os.ErrPermission) && os.Geteuid() != 0:
		return fails(why, "run as root, or `sudo sysctl kernel.perf_event_paranoid=2`")
	case underSeccomp():
		return fails(why, "allow perf_event_open in the seccomp filter, as Docker does with --cap-add PERFMON")
	}
	return fails(why, "run as root, or raise `ulimit -l` and `ulimit -n`")
}

func (t *trial) runDirectory() Capability {
	err, inTime := host.Begin(fileTimeout, func() error {
		claimed, err := rundir.Claimant{RunID: "doctor"}.Claim(filepath.Join(t.Dir, ".gpuprof-doctor-"+rand.Text()))
		if err == nil {
			claimed.Release()
		}
		return err
	})()
	const elsewhere = "name another directory with `gpuprof run -o DIR`"
	switch {
	case !inTime:
		return unknown(fmt.Sprintf("its file system gave no answer in %v", fileTimeout),
			"check the file system, or "+elsewhere)
	case err == nil:
		return works("made and removed one")
	case rundir.IsFull(err):
		return fails("the disk or the quota is full", "free some space, or "+elsewhere)
	case errors.Unwrap(err) != nil:
		err = errors.Unwrap(err) // Without the name that was made up for the trial.
	}
	return fails(err.Error(), elsewhere)
}
