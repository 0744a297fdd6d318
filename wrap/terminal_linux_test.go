package wrap_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

const (
	ctrlC  = "\x03"
	ctrlZ  = "\x1a"
	prompt = "prompt>"
)

// startShell starts an interactive bash on a terminal, where $W wraps a command.
func startShell(t *testing.T) *session {
	t.Helper()
	cmd := exec.Command("env", "--default-signal", "bash", "--norc", "--noprofile", "--noediting", "-i")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "PS1=" + prompt, "HISTFILE=", "W=" + wrapper + " wrap", "LISTENER=" + listener}
	blocking, err := pty.Start(cmd)
	must(t, err)
	// Deadlines work only on a file that was non-blocking when Go first saw it.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	must(t, err)
	must(t, blocking.Close())
	must(t, unix.SetNonblock(fd, true))
	terminal := os.NewFile(uintptr(fd), "terminal")
	s := newSession(t, cmd, terminal, terminal)
	s.expect(prompt)
	return s
}

func (s *session) expectExitStatus(want string) {
	s.t.Helper()
	s.send("echo status=$?\n")
	if got := s.expect(`status=\d+\s`); !strings.HasSuffix(strings.TrimSpace(got), "status="+want) {
		s.t.Errorf("want status %s, got %q", want, got)
	}
}

func TestJobHasTheTerminal(t *testing.T) {
	s := startShell(t)
	s.send("$W sh -c 'test -t 0 && test -t 1 && test -t 2 && : </dev/tty'\n")
	s.expect(prompt)
	s.expectExitStatus("0")
}

func TestCtrlCArrivesOnce(t *testing.T) {
	s := startShell(t)
	s.send("$W $LISTENER\n")
	job := s.awaitListener()
	for range 5 {
		s.send(ctrlC)
		if got := s.expect("got INT") + s.drainAfterGroupSignal(job); strings.Count(got, "got INT") != 1 {
			t.Fatalf("the job printed %q", got)
		}
	}
	s.send("\n")
	s.expect(prompt)
	s.expectExitStatus("7")
}

func TestCtrlZThenFg(t *testing.T) {
	s := startShell(t)
	s.send("$W $LISTENER\n")
	job := s.awaitListener()
	s.send(ctrlZ)
	s.expect(`(?s)Stopped.*` + prompt)
	eventually(t, "the job stops", func() bool { return strings.HasPrefix(status(job, "State"), "T") })
	s.send("fg\n")
	s.expect("got CONT")
	s.send(ctrlC)
	if got := s.expect("got INT") + s.drainRelay(parentOf(t, job)); strings.Count(got, "got ") != 2 {
		t.Errorf("after fg the job printed %q", got)
	}
	s.send("\n")
	s.expect(prompt)
	s.expectExitStatus("7")
}

func TestCtrlCStopsAShellLoop(t *testing.T) {
	s := startShell(t)
	s.send(`bash -c 'for i in 1 2; do $W sh -c "echo round-$i; exec cat"; done'` + "\n")
	s.expect("round-1")
	s.send(ctrlC)
	if got := s.expect(prompt + "|round-2"); strings.Contains(got, "round-2") {
		t.Fatal("the loop went on")
	}
	s.expectExitStatus("130")
}
