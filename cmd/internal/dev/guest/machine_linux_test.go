package guest

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// timeout is for a boot or a script, which take seconds on an idle host.
const timeout = 15 * time.Minute

// machine is a guest that runs testdata/init.sh.
type machine struct {
	qemu    *exec.Cmd
	scripts io.Writer
	answers *bufio.Reader
	console string
}

// processor is QEMU's flags for one.
type processor []string

var (
	// With countedTime, each instruction takes 2 ns of the guest's time, and its idle time is skipped. So its sleeps and
	// timeouts mean the same however busy the host is. QEMU 7 would starve a second CPU.
	countedTime = processor{"-smp", "1", "-icount", "shift=1,sleep=off", "-rtc", "clock=vm"}
	// With twoCPUs, the guest keeps the host's time.
	twoCPUs = processor{"-smp", "2"}
)

func boot(t *testing.T, kernel, initramfs string, memoryMiB int, cpu processor) *machine {
	m := &machine{console: filepath.Join(t.TempDir(), "console")}
	m.qemu = exec.Command("qemu-system-x86_64", slices.Concat(cpu, []string{
		// Emulation works everywhere, and KVM hangs in some virtual machines. With a thread for each CPU,
		// QEMU can run a stale int3 after the kernel has patched its own code, and the guest panics.
		"-accel", "tcg,thread=single",
		"-nic", "none", "-nodefaults", "-display", "none", "-no-reboot", "-m", fmt.Sprint(memoryMiB),
		"-kernel", kernel, "-initrd", initramfs, "-append", "console=ttyS0 quiet oops=panic panic=-1 no_timer_check",
		"-serial", "file:" + m.console, "-serial", "stdio",
	})...)
	m.qemu.Stderr = os.Stderr
	// A test that times out runs no clean-up.
	m.qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	scripts, err := m.qemu.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	answers, err := m.qemu.StdoutPipe()
	if err == nil {
		err = m.qemu.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		m.stop()
		_ = m.qemu.Wait()
		t.Log("QEMU's CPU time:", m.qemu.ProcessState.UserTime().Round(time.Second))
	})
	m.scripts, m.answers = scripts, bufio.NewReader(answers)
	m.answer(t)
	return m
}

// stop is for a guest that is done with. In counted time, an idle one keeps a core busy.
func (m *machine) stop() { _ = m.qemu.Process.Kill() }

func (m *machine) answer(t *testing.T) string {
	t.Helper()
	watchdog := time.AfterFunc(timeout, m.stop)
	defer watchdog.Stop()
	line, err := m.answers.ReadString('\n')
	if err != nil {
		console, _ := os.ReadFile(m.console)
		t.Fatalf("the guest died, or was silent for %v; its console:\n%s", timeout, console)
	}
	return line
}

// results is a copy of the directory that a script ran in.
type results string

// run has root run a script that must succeed.
func (m *machine) run(t *testing.T, script string) results {
	t.Helper()
	_, _ = fmt.Fprintln(m.scripts, base64.StdEncoding.EncodeToString([]byte(script))) // A dead guest shows below.
	r := results(t.TempDir())
	tar := exec.Command("tar", "-xzm", "--no-same-owner", "-C", string(r))
	tar.Stdin = base64.NewDecoder(base64.StdEncoding, strings.NewReader(m.answer(t)))
	if output, err := tar.CombinedOutput(); err != nil {
		t.Fatalf("unpack the guest's answer: %v\n%s", err, output)
	}
	t.Log(r.read(t, "log"))
	if status := r.read(t, "status"); status != "0" {
		t.Fatalf("exit status %s from:\n%s", status, script)
	}
	return r
}

func (r results) path(name string) string { return filepath.Join(string(r), name) }

func (r results) read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(r.path(name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(content))
}
