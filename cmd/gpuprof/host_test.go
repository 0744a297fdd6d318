//go:build linux && cgo

package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// spin is a command that burns a CPU for some seconds of wall time.
func spin(seconds float64) string {
	return fmt.Sprintf("timeout %g sh -c 'while :; do :; done'", seconds)
}

// hostFigures are the JSON report's figures for the one node, and its ports.
type hostFigures struct {
	t     *testing.T
	Job   struct{ Exit map[string]any }
	Hosts []map[string]any
	Ports []map[string]any
}

func (i *invocation) host() hostFigures {
	i.t.Helper()
	h := hostFigures{t: i.t}
	if decode(i.t, exec.Command(binary, "report", "--format", "json", i.runDir()), &h); len(h.Hosts) != 1 {
		i.t.Fatalf("hosts are %v", h.Hosts)
	}
	return h
}

func (h hostFigures) wantBetween(key string, low, high float64) {
	h.t.Helper()
	if got, measured := h.Hosts[0][key].(float64); !measured || got < low || got > high {
		h.t.Errorf("%s is %v, want %g to %g", key, h.Hosts[0][key], low, high)
	}
}

func shellJob(t *testing.T, job string) *invocation {
	return gpuprof(t, nil, "run", "-o", "run", "--probes", "off", "--", "sh", "-c", job)
}

// after has a shell run prelude, and then become gpuprof.
func (i *invocation) after(prelude string) *invocation {
	i.Path, i.Args = "/bin/sh", append([]string{"sh", "-ec", prelude + "\nexec \"$@\"", "sh"}, i.Args...)
	return i
}

func TestCPUTimeAndWritesAreCountedOnceWhateverAProcessLivesFor(t *testing.T) {
	t.Parallel()
	// The first write is seen in a live process, the second only in its parent, the third only in gpuprof.
	const write = "dd if=/dev/zero of=data bs=1M count=8 conv=fsync 2>/dev/null"
	run := shellJob(t, fmt.Sprintf("(%s; %s); %[1]s; for i in 1 2 3 4 5; do %[3]s; done; %[1]s", write, spin(1.5), spin(0.2))).finish(0)
	h := run.host()
	waitedFor := h.Job.Exit["cpu_ns"].(float64)
	h.wantBetween("cpu_ns", waitedFor-50e6, waitedFor+50e6)
	h.wantBetween("read_call_bytes", 24<<20, 25<<20)
	var fs unix.Statfs_t
	if unix.Statfs(run.Dir, &fs) == nil && fs.Type != unix.TMPFS_MAGIC {
		h.wantBetween("disk_write_bytes", 24<<20, 28<<20)
	}
	h.wantBetween("rss_peak_bytes", 100<<10, 100<<20)
	h.wantBetween("node_cpu_pct", 0.1, 100)
	run.wantSaid("Job, whole run:", "Node: load", "host = /proc")
}

func TestThreeProcessesOnOneCPUWaitForIt(t *testing.T) {
	t.Parallel()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	run := gpuprof(t, nil, "run", "-o", "run", "--probes", "off", "--", "taskset", "-c", fmt.Sprint(cpu), "sh", "-c", strings.Repeat(spin(2.5)+" & ", 3)+"wait")
	h := run.finish(0).host()
	h.wantBetween("run_queue_wait_pct", 55, 100)
	h.wantBetween("cpus_used", 0.01, 1.05)
	run.wantRows("SELECT arg_max(cpus_allowed, time), max(processes) FROM 'run/host/*.parquet'", fmt.Sprintf("%d,7", cpu))
}

// childCgroup makes a cgroup that is removed with the test, and gives the shell
// command that joins it. Each version has its own settings, as "FILE=VALUE".
func childCgroup(t *testing.T, controller string, v1, v2 []string) (join string) {
	needRoot(t)
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	groups, _ := self.Cgroups()
	// In version 2 a cgroup that has processes cannot give a child limits.
	parent, settings := "/sys/fs/cgroup", v2
	if i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, controller) }); i >= 0 {
		parent, settings = filepath.Join(parent, controller, groups[i].Path), v1
	}
	dir, err := os.MkdirTemp(parent, "gpuprof-test-")
	if err != nil {
		tracertest.Skip(t, "cannot make a cgroup: %v", err)
	}
	t.Cleanup(func() { eventually(t, "the cgroup to empty", func() bool { return os.Remove(dir) == nil }) })
	for n, setting := range settings {
		// Only the first is sure to exist: the others need swap accounting.
		file, value, _ := strings.Cut(setting, "=")
		if err := os.WriteFile(filepath.Join(dir, file), []byte(value), 0o644); err != nil && n == 0 {
			tracertest.Skip(t, "cannot limit a cgroup: %v", err)
		}
	}
	return "echo $$ >" + dir + "/cgroup.procs"
}

func TestAThrottledCgroupIsReported(t *testing.T) {
	t.Parallel()
	join := childCgroup(t, "cpu", []string{"cpu.cfs_quota_us=10000"}, []string{"cpu.max=10000"})
	run := shellJob(t, spin(1.5)).after(join).finish(124)
	h := run.host()
	h.wantBetween("cpu_throttled_ns", 50e6, math.Inf(1))
	h.wantBetween("cpus_allowed", 0.1, 0.1)
	run.wantSaid("CPU throttling: the job's cgroup, with a quota of 0.1 CPUs")
}

// withSysClass gives gpuprof a /sys/class of its own, with sensors and a port, and its path as $CLASS.
func (i *invocation) withSysClass(then string) *invocation {
	needRoot(i.t)
	i.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	return i.after(`
		export CLASS=$PWD/class PORT=$PWD/class/infiniband/mlx5_0/ports/1
		mkdir $CLASS; mount -t tmpfs -o strictatime none $CLASS
		put() { mkdir -p "${1%/*}"; echo "$2" >"$1"; }
		put $CLASS/hwmon/hwmon0/name k10temp
		put $CLASS/hwmon/hwmon0/temp1_input 58000
		put $CLASS/hwmon/hwmon1/temp1_label 'Inlet Temp'
		put $CLASS/hwmon/hwmon1/temp1_input 21000
		put $CLASS/powercap/intel-rapl:0/name package-0
		put $CLASS/powercap/intel-rapl:0/energy_uj 1
		chmod 400 $CLASS/powercap/intel-rapl:0/energy_uj
		put $PORT/link_layer InfiniBand
		put $PORT/state '4: ACTIVE'
		put $PORT/rate '400 Gb/sec (4X NDR)'
		put $PORT/counters/port_rcv_data 100
		put $PORT/counters/symbol_error 2
		find $CLASS -type f -exec touch -a -d @0 {} +
		mount --bind $CLASS /sys/class
		` + then)
}

// afterReadings begins a script that goes on once gpuprof has read a file of withSysClass's so many times.
func afterReadings(file string, count int) string {
	once := fmt.Sprintf("while [ $(stat -c %%X %s) = 0 ]; do sleep 0.1; done; ", file)
	return strings.Repeat(once+"touch -a -d @0 "+file+"; ", count-1) + once
}

func TestSensorsAndPortsReachTheReport(t *testing.T) {
	t.Parallel()
	job := afterReadings("$PORT/counters/symbol_error", 1) +
		"echo 350 >$PORT/counters/port_rcv_data; echo 5 >$PORT/counters/symbol_error"
	run := shellJob(t, job).withSysClass(`
		put $CLASS/hwmon/hwmon2/name amd_hsmp_hwmon
		put $CLASS/hwmon/hwmon2/power1_input 190000000
		rm -r $CLASS/powercap`).finish(0)
	if ports := run.host().Ports; len(ports) != 1 || ports[0]["rx_bytes"] != 1000.0 || ports[0]["tx_bytes"] != nil || ports[0]["link_layer"] != "InfiniBand" {
		t.Errorf("ports are %v", ports)
	}
	run.wantSaid("58°C, 190 W, inlet 21°C", "1 of 1 active at 400 Gb/s", "Port mlx5_0/1 had 3 errors.")
}

func TestAnOrdinaryUserGetsAllButTheEnergyCounter(t *testing.T) {
	t.Parallel()
	// The fifth reading of a sensor comes after the first sample of the job.
	job := afterReadings("$CLASS/hwmon/hwmon0/temp1_input", 5) + "head -c 3000000 /dev/zero >/dev/null"
	run := shellJob(t, job).withSysClass(`
		chmod 777 . ..; chown 65534 $CLASS/hwmon/hwmon0/temp1_input
		set -- setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`).finish(0)
	h := run.host()
	h.wantBetween("read_call_bytes", 3e6, 4e6)
	h.wantBetween("run_queue_wait_ns", 0, math.Inf(1))
	h.wantBetween("cpu_temperature_c", 58, 58)
	run.wantSaid("CPU power: only root may read the sensor. Remedy: run as root.")
}

func TestTrafficIsThatOfTheJobsNetworkNamespace(t *testing.T) {
	t.Parallel()
	needRoot(t)
	run := shellJob(t, "true")
	run.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET}
	run.finish(0)
	own, err := os.Stat("/proc/self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	run.wantRows(fmt.Sprintf("SELECT bool_and(network_namespace != %d), coalesce(sum(network_rx_bytes), 0) FROM 'run/host/*.parquet'", own.Sys().(*syscall.Stat_t).Ino), "true,0")
}
