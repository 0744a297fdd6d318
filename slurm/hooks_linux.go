package slurm

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// These leave room under half a second and two seconds for gpuprof's own start and exit.
const (
	prologTimeout = 300 * time.Millisecond
	hookTimeout   = 1800 * time.Millisecond
	logTimeout    = 40 * time.Millisecond
)

// RunHook does the work of a prolog or an epilog for the job in the environment. It never panics and
// never waits past its deadline, since either would drain the node. It tells failed of what went wrong.
func RunHook(work func(Job) error, failed func(Job, error)) {
	job, err := JobOf(os.Getenv)
	if err == nil {
		err = within(hookTimeout, func() error { return work(job) })
	}
	if err != nil {
		_ = within(logTimeout, func() error {
			failed(job, err)
			return nil
		})
	}
}

func within(timeout time.Duration, work func() error) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if problem := recover(); problem != nil {
				done <- fmt.Errorf("%v; report this as a bug in gpuprof", problem)
			}
		}()
		done <- work()
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(timeout):
		return fmt.Errorf("gave up after %v; check the node's load and file systems", timeout)
	}
}

// Prolog leaves all that can stall, such as the settings, the log and the user database, to a starter that
// may outlast it. So a slow node costs a job the start of its recording, and not the whole. The
// starter is this program with the given arguments, and should call Start.
func (j Job) Prolog(starterArgs []string) error {
	slurmd := findSlurmd()
	// Tasks must not start before this is done, however slow it is.
	prepared := make(chan error, 1)
	go func() { prepared <- within(hookTimeout, func() error { return prepareEnroot(slurmd.Path()) }) }()
	return cmp.Or(j.launchStarter(starterArgs, slurmd), <-prepared)
}

func (j Job) launchStarter(starterArgs []string, slurmd Slurmd) error {
	late := time.After(prologTimeout)
	_ = j.stop(0) // A requeued job may have had no epilog here.
	// Through a pipe, since Slurm holds the job until the hook's own streams are closed. The starter closes it once it is ready.
	said, saying, err := os.Pipe()
	if err != nil {
		return err
	}
	starter := &exec.Cmd{
		Path: "/proc/self/exe", Args: starterArgs, Env: append(os.Environ(), fmt.Sprint(slurmdVariable, "=", slurmd)),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, Stderr: saying,
	}
	err = spawnAndNote(j.starterNote(), func() (pid int, err error) {
		if err := starter.Start(); err != nil {
			return 0, fmt.Errorf("cannot start the recorder: %w", err)
		}
		return starter.Process.Pid, nil
	})
	if _ = saying.Close(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() {
		_, _ = io.Copy(os.Stderr, said)
		if _, err := os.Stat(j.keeperNote()); err == nil {
			ended <- nil
		} else {
			ended <- starter.Wait()
		}
	}()
	select {
	case err = <-ended:
	case <-late: // A slower recorder catches up while the job imports PyTorch.
	}
	if err != nil {
		return fmt.Errorf("the recorder's starter died (%w); run the hook by hand to see why", err)
	}
	return nil
}

// Epilog stops the recorder, in time for RunHook's deadline.
func (j Job) Epilog() error { return j.stop(hookTimeout - 200*time.Millisecond) }
