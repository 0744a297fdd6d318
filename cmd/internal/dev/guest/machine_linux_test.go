package guest

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// timeout is for a boot or a script, which take seconds on an idle host.
const timeout = 5 * time.Minute

// machine is a guest that runs testdata/init.sh.
type machine struct {
	qemu    *exec.Cmd
	scripts io.Writer
	answers *bufio.Reader
	console string
}

func boot(t *testing.T, kernel, initramfs string, memoryMiB int) *machine {
	m := &machine{console: filepath.Join(t.TempDir(), "console")}
	// Emulation works everywhere, and KVM hangs in some virtual machines. With a thread for each CPU,
	// QEMU can run a stale int3 after the kernel has patched its own code, and the guest panics.
	m.qemu = exec.Command("qemu-system-x86_64", "-accel", "tcg,thread=single", "-nic", "none", "-nodefaults", "-display", "none", "-no-reboot",
		"-m", fmt.Sprint(memoryMiB), "-smp", "2", "-kernel", kernel, "-initrd", initramfs, "-append", "console=ttyS0 quiet oops=panic panic=-1 no_timer_check",
		"-serial", "file:"+m.console, "-serial", "stdio")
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
		_ = m.qemu.Process.Kill()
		_ = m.qemu.Wait()
	})
	m.scripts, m.answers = scripts, bufio.NewReader(answers)
	m.answer(t)
	return m
}

func (m *machine) answer(t *testing.T) string {
	t.Helper()
	watchdog := time.AfterFunc(timeout, func() { _ = m.qemu.Process.Kill() })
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
