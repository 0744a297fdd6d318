package wrap_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const rtMin = syscall.Signal(34)

func TestSignalArrivesOnce(t *testing.T) {
	check := func(t *testing.T, s *session, job, target int, signals ...syscall.Signal) {
		t.Helper()
		for _, sig := range signals {
			must(t, syscall.Kill(target, sig))
			got := s.expect(`got \w+\n`)
			if target < 0 {
				got += s.drainAfterGroupSignal(job)
			} else {
				got += s.drainRelay(s.pid())
			}
			if got != "got "+shortName(sig)+"\ngot ALRM\n" {
				t.Errorf("kill(%d, %v): the job printed %q", target, sig, got)
			}
		}
	}
	usual := []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTERM, syscall.SIGURG, rtMin}
	// The C library keeps 32 and 33, and ALRM ends each check.
	uncaught := []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGALRM, 32, 33}
	var all []syscall.Signal
	for sig := range syscall.Signal(65) {
		if sig > 0 && !slices.Contains(uncaught, sig) {
			all = append(all, sig)
		}
	}

	t.Run("sent to the wrapper", func(t *testing.T) {
		t.Parallel()
		s := start(t, wrapped(listener)...)
		check(t, s, s.awaitListener(), s.pid(), all...)
		s.send("\n")
		if rest, end := s.expect("done\n"), s.wait(); rest != "done\n" || end != "exit status 7" {
			t.Errorf("the job printed %q and ended with %s", rest, end)
		}
	})
	t.Run("sent to the group", func(t *testing.T) {
		t.Parallel()
		s := start(t, wrapped(listener)...)
		check(t, s, s.awaitListener(), -s.pid(), all...)
	})
	t.Run("sent to the group and the wrapper by turns", func(t *testing.T) {
		s := start(t, wrapped(listener)...)
		job := s.awaitListener()
		for _, sig := range usual {
			check(t, s, job, -s.pid(), sig)
			check(t, s, job, s.pid(), sig)
		}
	})
	t.Run("sent to a group that the job has left", func(t *testing.T) {
		s := start(t, wrapped("setsid", listener)...)
		check(t, s, s.awaitListener(), -s.pid(), syscall.SIGUSR1)
	})
	t.Run("sent to a wrapper whose witness was killed", func(t *testing.T) {
		s := start(t, wrapped(listener)...)
		job := s.awaitListener()
		must(t, syscall.Kill(witnessOf(t, job), syscall.SIGKILL))
		check(t, s, job, s.pid(), syscall.SIGUSR1, syscall.SIGINT)
	})
}

// The senders are modelled, so that no process but the test's own can be hit.
func TestTermArrivesOnceFromEachKindOfSender(t *testing.T) {
	proc := func(pid int, name string) string {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		return string(text)
	}
	byName := func(pid int) bool {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		return strings.Contains(program+proc(pid, "comm")+proc(pid, "cmdline"), filepath.Base(wrapper))
	}
	byJobsCommand := func(pid int) bool { return strings.Contains(proc(pid, "cmdline"), listener) }

	s := start(t, wrapped(listener)...)
	job := s.awaitListener()
	witness := witnessOf(t, job)
	eventually(t, "the witness has its own name", func() bool { return status(witness, "Name") == "signal-witness" })
	matching := func(matches func(int) bool) []int {
		return slices.DeleteFunc([]int{s.pid(), job, witness}, func(pid int) bool { return !matches(pid) })
	}
	// A sender that load holds up for longer than the relay's grace is rightly taken for two.
	send := func(targets []int) (printed string, wasPrompt bool) {
		began := time.Now()
		for _, pid := range targets {
			must(t, syscall.Kill(pid, syscall.SIGTERM))
		}
		wasPrompt = time.Since(began) < 40*time.Millisecond
		return s.expect("got TERM\n") + s.drainAfterGroupSignal(job), wasPrompt
	}
	for sender, targets := range map[string][]int{
		"timeout":                      {s.pid(), -s.pid()},
		"a walk down the tree":         {s.pid(), job, witness},
		"a walk up the tree":           {witness, job, s.pid()},
		"pidof, killall or pkill":      matching(byName),
		"pkill -f with the job's name": matching(byJobsCommand),
	} {
		got, wasPrompt := send(targets)
		for tries := 1; !wasPrompt; tries++ {
			if tries == 100 {
				t.Fatalf("the machine is too busy to signal as promptly as %s does", sender)
			}
			time.Sleep(300 * time.Millisecond) // The witness forgets the last one.
			got, wasPrompt = send(targets)
		}
		if got != "got TERM\ngot ALRM\n" {
			t.Errorf("from %s, the job printed %q", sender, got)
		}
	}

	// One that reached only the wrapper's children says nothing of a later one.
	must(t, errors.Join(syscall.Kill(witness, syscall.SIGTERM), syscall.Kill(job, syscall.SIGTERM)))
	s.expect("got TERM\n")
	for range 8 {
		s.drainRelay(s.pid())
	}
	must(t, syscall.Kill(s.pid(), syscall.SIGTERM))
	s.expect("got TERM\n")
}

func TestSignalsInQuickSuccessionAreNotMultiplied(t *testing.T) {
	s := start(t, wrapped(listener)...)
	job := s.awaitListener()
	for range 10 {
		for range 3 {
			must(t, syscall.Kill(-s.pid(), syscall.SIGINT))
			s.expect("got INT\n")
		}
		if got := s.drainAfterGroupSignal(job); got != "got ALRM\n" {
			t.Fatalf("after three, the job printed %q", got)
		}
	}
}

func TestRealTimeSignalsKeepTheirNumberAndValue(t *testing.T) {
	s := start(t, wrapped(listener)...)
	job := s.awaitListener()
	for _, target := range []int{s.pid(), -s.pid(), s.pid(), s.pid(), -s.pid()} {
		must(t, syscall.Kill(target, rtMin))
	}
	if got := s.expect(`(got 34\n){5}`) + s.drainAfterGroupSignal(job); strings.Count(got, "got") != 6 {
		t.Errorf("after five, the job printed %q", got)
	}
	const queued = -1
	info := unix.Siginfo{Signo: int32(rtMin), Code: queued}
	(*[8]int32)(unsafe.Pointer(&info))[6] = 77
	pidfd, err := unix.PidfdOpen(s.pid(), 0)
	must(t, err)
	must(t, errors.Join(unix.PidfdSendSignal(pidfd, rtMin, &info, 0), unix.Close(pidfd)))
	s.expect("got 34 with 77\n")
}

func TestTSTPAndCONTToTheWrapperPauseTheJob(t *testing.T) {
	s := start(t, wrapped(listener)...)
	job := s.awaitListener()
	stopped := func(pid int) bool { return strings.HasPrefix(status(pid, "State"), "T") }
	for range 2 {
		must(t, syscall.Kill(s.pid(), syscall.SIGTSTP))
		eventually(t, "both stop", func() bool { return stopped(job) && stopped(s.pid()) })
		must(t, syscall.Kill(s.pid(), syscall.SIGCONT))
		if got := s.expect("got CONT\n") + s.drainRelay(s.pid()); got != "got CONT\ngot ALRM\n" {
			t.Errorf("the job printed %q", got)
		}
	}
}

func TestGroupSignalToAStoppedWrapperArrivesOnce(t *testing.T) {
	s := start(t, wrapped(listener)...)
	job := s.awaitListener()
	must(t, syscall.Kill(s.pid(), syscall.SIGSTOP))
	eventually(t, "the wrapper stops", func() bool { return strings.HasPrefix(status(s.pid(), "State"), "T") })
	must(t, syscall.Kill(-s.pid(), syscall.SIGTERM))
	s.expect("got TERM\n")
	time.Sleep(500 * time.Millisecond) // Longer than the relay remembers.
	must(t, syscall.Kill(-s.pid(), syscall.SIGCONT))
	if got := s.expect("got CONT\n") + s.drainAfterGroupSignal(job); got != "got CONT\ngot ALRM\n" {
		t.Errorf("the job printed %q", got)
	}
}

func TestTermEndsAJobThatDoesNotCatchIt(t *testing.T) {
	s := start(t, wrapped("sh", "-c", "echo ready; read line")...)
	s.expect("ready\n")
	must(t, syscall.Kill(s.pid(), syscall.SIGTERM))
	if end := s.wait(); end != "signal: terminated" {
		t.Error(end)
	}
}

func TestHangupUnderNohupEndsNothing(t *testing.T) {
	s := start(t, slices.Concat([]string{"nohup"}, wrapped("sh", "-c", "trap 'echo got ALRM; exit 7' ALRM; echo ready; read line"))...)
	s.expect("ready\n")
	must(t, syscall.Kill(s.pid(), syscall.SIGHUP))
	must(t, syscall.Kill(-s.pid(), syscall.SIGHUP))
	s.drainRelay(s.pid())
	if end := s.wait(); end != "exit status 7" {
		t.Error(end)
	}
}

func TestJobOutlivesAKilledWrapper(t *testing.T) {
	s := start(t, wrapped(listener)...)
	witness := witnessOf(t, s.awaitListener())
	must(t, s.cmd.Process.Kill())
	s.wait()
	eventually(t, "the witness ends", func() bool { return !alive(witness) })
	s.send("\n")
	if rest := s.expect("done\n"); rest != "done\n" {
		t.Errorf("the job printed %q", rest)
	}
}

func TestWitnessIsGoneWhenTheWrapperExits(t *testing.T) {
	s := start(t, wrapped(listener)...)
	witness := witnessOf(t, s.awaitListener())
	eventually(t, "the witness has its own name", func() bool { return status(witness, "Name") == "signal-witness" })
	s.send("\n")
	s.wait()
	if state := status(witness, "State"); state != "" {
		t.Errorf("the witness is still there: %s", state)
	}
}
