package wrap_test

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestJobRunsAsIfUnwrapped(t *testing.T) {
	sh := func(script string) []string { return []string{"sh", "-c", script} }
	after := func(setup string) []string { return []string{"sh", "-c", setup + `; exec "$@"`, "sh"} }
	// The cases look at signals 1 to 28 for proof: make leaves its children ignoring 32, which env cannot reset.
	signals := []string{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"}
	descriptors := sh(`for fd in 0 1 2 3 4 5 6 7 8 9; do [ -e /proc/$$/fd/$fd ] && open="$open $fd"; done; echo "open$open." >>/dev/fd/9`)

	for _, c := range []struct {
		name            string
		caller, command []string
		// shows is part of the unwrapped outcome, proving that the case is what it says.
		shows string
	}{
		{"standard streams", nil, sh("cat; echo error >&2"), "input"},
		{"arguments", nil, []string{"printf", "[%s]", "", "a b", "--", "\xff"}, "[][a b][--][\xff]"},
		{"argv[0]", nil, []string{"cat", "/proc/self/cmdline"}, "cat\x00"},
		{"environment", []string{"env", "-i", "B=1", "A=", "C=x=y"}, []string{"env"}, "B=1\nA=\nC=x=y\n"},
		{"directory and umask", after("cd /usr; umask 027"), sh("pwd; umask"), "/usr\n0027"},
		{"process group and session", nil, []string{"cut", "-d", " ", "-f5,6", "/proc/self/stat"}, " "},
		{"no descriptor leaks in", nil, []string{"ls", "/proc/self/fd"}, "0\n1\n"},
		{"extra descriptors", after("exec 3</dev/null 5>&2 9>&1"), descriptors, "open 0 1 2 3 5 9."},
		{"closed stdin", after("exec 9>&1 <&-"), descriptors, "open 1 2 9."},
		{"all three closed", after("exec 9>&1 <&- >&- 2>&-"), descriptors, "open 9."},
		{"file offset", after("echo abcdef >file; exec <file; head -c3 >/dev/null"), []string{"cat"}, "def"},
		{"limits", after("ulimit -Sn 123; ulimit -Ss 4096; ulimit -c 0"), []string{"cat", "/proc/self/limits"}, " 123 "},
		{"default signals", []string{"env", "--default-signal"}, []string{"grep", "^SigIgn", "/proc/self/status"}, "0000000\n"},
		{"ignored signals", []string{"env", "--default-signal", "--ignore-signal=INT,PIPE,TERM,CHLD,TSTP"}, signals, "0095002\n"},
		{"blocked signals", []string{"env", "--block-signal=INT,SEGV,USR1,CHLD,URG,PROF"}, signals, "SigBlk:\t0000000004410602"},
		{"nohup", []string{"env", "--default-signal", "nohup"}, signals, "0000001\n"},
		{"exit status", nil, sh("exit 42"), "exit status 42"},
		{"exit status with SIGCHLD ignored", []string{"env", "--ignore-signal=CHLD"}, sh("exit 42"), "exit status 42"},
		{"exit status that looks like a signal", nil, sh("exit 130"), "exit status 130"},
		{"death by INT", []string{"env", "--default-signal"}, sh("kill -INT $$"), "signal: interrupt"},
		{"death by KILL", nil, sh("kill -KILL $$"), "signal: killed"},
		{"death by PIPE", nil, sh("kill -PIPE $$"), "signal: broken pipe"},
		{"death by SEGV", after("ulimit -c 0"), sh("kill -SEGV $$"), "signal: segmentation fault"},
		{"death by a signal that the caller ignores", after("trap '' HUP"), []string{"env", "--default-signal", "sh", "-c", "kill -HUP $$"}, "signal: hangup"},
		{"script with no #! line", after("echo 'echo ran' >train-job; chmod +x train-job"), []string{"./train-job"}, "ran"},
		{"empty entry in PATH", after("echo 'echo ran' >train-job; chmod +x train-job; PATH=/usr/bin:"), []string{"train-job"}, "ran"},
		{"unexecutable namesake earlier in PATH", after("touch uname; PATH=$PWD:$PATH"), []string{"uname"}, "Linux"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			want := run(t, dir, slices.Concat(c.caller, c.command)...)
			if !strings.Contains(want.stdout+want.end, c.shows) {
				t.Fatalf("unwrapped: %q does not show %q", want, c.shows)
			}
			if got := run(t, dir, slices.Concat(c.caller, wrapped(c.command...))...); got != want {
				t.Errorf("wrapped:   %q\nunwrapped: %q", got, want)
			}
		})
	}
}

func TestCommandsThatCannotStart(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "plain"), []byte("true\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "dos"), []byte("#!/bin/sh\r\n"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "indirect"), []byte("#!./plain\n"), 0o755))
	must(t, os.Mkdir(filepath.Join(dir, "folder"), 0o755))
	must(t, os.Symlink("loop", filepath.Join(dir, "loop")))

	for _, c := range []struct{ command, status, says string }{
		{"no-such-command", "127", "command not found"},
		{"./missing", "127", "command not found"},
		{"folder", "127", "command not found"},
		{"./dos", "127", "interpreter was not found"},
		{"./plain", "126", "permission denied"},
		{"plain", "126", "permission denied"},
		{"./indirect", "126", "permission denied"},
		{"./folder", "126", "is a directory"},
		{"./plain/child", "126", "not a directory"},
		{"./loop", "126", "too many levels"},
		{"", "125", "no command"},
	} {
		got := run(t, dir, "env", "PATH=/usr/bin:", wrapper, "wrap", c.command)
		if got.end != "exit status "+c.status || !strings.Contains(got.stderr, c.says) || strings.Count(got.stderr, "\n") != 1 {
			t.Errorf("%q: got %q, want status %s and one line that says %q", c.command, got, c.status, c.says)
		}
	}
}

func TestBeforeExec(t *testing.T) {
	t.Run("gets the job's pid before the job runs", func(t *testing.T) {
		got := run(t, "", wrapper, "announce", "sh", "-c", "echo job $$ >&2")
		if lines := strings.Split(got.stderr, "\n"); len(lines) != 3 || lines[1] != "job "+lines[0] {
			t.Errorf("got %q", got)
		}
	})
	t.Run("sets variables for the job", func(t *testing.T) {
		if got := run(t, "", "env", "OLD=old", "KEPT=kept", wrapper, "set", "sh", "-c", "echo $OLD $KEPT ${#LONG}"); got.stdout != "new kept 100000\n" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("keeps the job from starting when it fails", func(t *testing.T) {
		if got := run(t, "", wrapper, "refuse", "echo", "ran"); got != (outcome{"", "refused\n", "exit status 125"}) {
			t.Errorf("got %q", got)
		}
	})
	t.Run("does not hide a signal that comes meanwhile", func(t *testing.T) {
		if got := run(t, "", "env", "--default-signal", wrapper, "interrupt", "echo", "ran"); got != (outcome{end: "signal: interrupt"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestReaderSeesTheJobCloseItsDescriptors(t *testing.T) {
	s := start(t, slices.Concat([]string{"sh", "-c", `exec "$@" 7>&1`, "sh"}, wrapped("sh", "-c", "echo closing; exec >&- 7>&-; read line; exit $line"))...)
	must(t, s.out.SetReadDeadline(time.Now().Add(timeout)))
	if out, err := io.ReadAll(s.out); err != nil || string(out) != "closing\n" {
		t.Fatalf("read %q, %v", out, err)
	}
	s.send("9\n")
	if end := s.wait(); end != "exit status 9" {
		t.Error(end)
	}
}
