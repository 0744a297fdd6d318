package wrap_test

import (
	"slices"
	"syscall"
	"testing"
)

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
	usual := []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

	t.Run("sent to the wrapper", func(t *testing.T) {
		s := start(t, wrapped(listener)...)
		check(t, s, s.awaitListener(), s.pid(), append(usual, syscall.SIGTERM)...)
		s.send("\n")
		if rest, end := s.expect("done\n"), s.wait(); rest != "done\n" || end != "exit status 7" {
			t.Errorf("the job printed %q and ended with %s", rest, end)
		}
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
