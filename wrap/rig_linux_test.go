package wrap_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/wrap"
	"golang.org/x/sys/unix"
)

const timeout = 2 * time.Minute

// wrapper is this test binary, and listener is testdata/listener.c, compiled.
var wrapper, listener string

// With one of these as its first argument, the test binary is a wrapper.
var roles = map[string]func(pid int) ([]string, error){
	"wrap":   func(int) ([]string, error) { return nil, nil },
	"refuse": func(int) ([]string, error) { return nil, errors.New("refused") },
	"announce": func(pid int) ([]string, error) {
		_, err := fmt.Fprintln(os.Stderr, pid)
		return nil, err
	},
	"interrupt": func(pid int) ([]string, error) { return nil, syscall.Kill(pid, syscall.SIGINT) },
	"set":       func(int) ([]string, error) { return []string{"OLD=new", "LONG=" + strings.Repeat("x", 100_000)}, nil },
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 {
		if beforeExec, isRole := roles[os.Args[1]]; isRole {
			actAsWrapper(os.Args[2:], beforeExec)
		}
	}
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func actAsWrapper(command []string, beforeExec wrap.BeforeExec) {
	result, err := wrap.Run(command, beforeExec)
	if err == nil {
		result.Exit()
	}
	fmt.Fprintln(os.Stderr, err)
	if coded, ok := err.(interface{ ExitCode() int }); ok {
		os.Exit(coded.ExitCode())
	}
	os.Exit(125)
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "wrap")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if wrapper, err = os.Executable(); err != nil {
		return err
	}
	listener = filepath.Join(dir, "listener")
	if out, err := exec.Command("gcc", "-Wall", "-Werror", "-o", listener, "testdata/listener.c").CombinedOutput(); err != nil {
		return fmt.Errorf("compile the listener: %w\n%s", err, out)
	}
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}

func wrapped(command ...string) []string { return append([]string{wrapper, "wrap"}, command...) }

// outcome is all that a caller sees of a finished command.
type outcome struct{ stdout, stderr, end string }

func run(t *testing.T, dir string, command ...string) outcome {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, strings.NewReader("input\n"), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.String()}
}

// session is a running command in a process group of its own.
type session struct {
	t       *testing.T
	cmd     *exec.Cmd
	in, out *os.File
	unread  []byte
}

func start(t *testing.T, command ...string) *session {
	t.Helper()
	stdin, in, err := os.Pipe()
	must(t, err)
	out, stdout, err := os.Pipe()
	must(t, err)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = stdin, stdout, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	must(t, errors.Join(stdin.Close(), stdout.Close()))
	return newSession(t, cmd, in, out)
}

func newSession(t *testing.T, cmd *exec.Cmd, in, out *os.File) *session {
	t.Cleanup(func() {
		_, _ = in.Close(), out.Close()
		_, _ = cmd.Process.Kill(), cmd.Wait()
	})
	return &session{t: t, cmd: cmd, in: in, out: out}
}

func (s *session) pid() int { return s.cmd.Process.Pid }

func (s *session) send(text string) {
	s.t.Helper()
	_, err := io.WriteString(s.in, text)
	must(s.t, err)
}

// expect returns the output up to and including the next match of pattern.
func (s *session) expect(pattern string) string {
	s.t.Helper()
	must(s.t, s.out.SetReadDeadline(time.Now().Add(timeout)))
	wanted, chunk := regexp.MustCompile(pattern), make([]byte, 4096)
	for {
		if match := wanted.FindIndex(s.unread); match != nil {
			text := string(s.unread[:match[1]])
			s.unread = s.unread[match[1]:]
			return text
		}
		n, err := s.out.Read(chunk)
		if err != nil {
			s.t.Fatalf("waiting for %q after %q: %v", pattern, s.unread, err)
		}
		s.unread = append(s.unread, chunk[:n]...)
	}
}

// awaitListener returns the listener's pid once it catches signals.
func (s *session) awaitListener() int {
	s.t.Helper()
	words := strings.Fields(s.expect(`listening \d+\s+`))
	pid, err := strconv.Atoi(words[len(words)-1])
	must(s.t, err)
	return pid
}

// drainAfterGroupSignal first waits until the wrapper has taken the signal, since its threads may take a later one before it.
func (s *session) drainAfterGroupSignal(job int) string {
	s.t.Helper()
	wrapper := parentOf(s.t, job)
	eventually(s.t, "the wrapper takes the signal", func() bool { return strings.Trim(status(wrapper, "ShdPnd"), "0") == "" })
	return s.drainRelay(wrapper)
}

// drainRelay returns the output up to a last signal sent through the wrapper.
// Signals are relayed in turn, so a duplicate of an earlier one would be in it.
func (s *session) drainRelay(wrapperPID int) string {
	s.t.Helper()
	must(s.t, syscall.Kill(wrapperPID, syscall.SIGALRM))
	return s.expect(`got ALRM\s+`)
}

func (s *session) wait() string {
	_ = s.cmd.Wait()
	return s.cmd.ProcessState.String()
}

// status returns a field of /proc/PID/status, or nothing if the process is gone.
func status(pid int, field string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func alive(pid int) bool {
	state := status(pid, "State")
	return state != "" && state[0] != 'Z'
}

func parentOf(t *testing.T, pid int) int {
	t.Helper()
	parent, err := strconv.Atoi(status(pid, "PPid"))
	must(t, err)
	return parent
}

// witnessOf returns the wrapper's other child.
func witnessOf(t *testing.T, job int) int {
	t.Helper()
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parentOf(t, job)))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			if pid, _ := strconv.Atoi(child); pid != job {
				return pid
			}
		}
	}
	t.Fatal("the wrapper has no witness")
	return 0
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// shortName is as the listener prints it.
func shortName(sig syscall.Signal) string {
	if sig == syscall.SIGIO {
		return "POLL"
	}
	return cmp.Or(strings.TrimPrefix(unix.SignalName(sig), "SIG"), strconv.Itoa(int(sig)))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
