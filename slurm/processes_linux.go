package slurm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
)

// stateDir is root's alone, and is emptied by a reboot.
const stateDir = "/run/gpuprof"

func (j Job) recorderNote() string { return filepath.Join(stateDir, "slurm-"+j.Name()) }
func (j Job) starterNote() string  { return j.recorderNote() + ".starter" }
func (j Job) keeperNote() string   { return j.recorderNote() + ".keeper" }
func (j Job) endingNote() string   { return j.recorderNote() + ".ending" }

// statOf is empty for a process that has ended.
func statOf(pid int) procfs.ProcStat {
	if process, err := procfs.NewProc(pid); err == nil {
		if stat, err := process.Stat(); err == nil && stat.State != "Z" {
			return stat
		}
	}
	return procfs.ProcStat{}
}

// noted is a process that a hook spawned.
type noted struct {
	pid int
	// startTime tells it from a later one with its pid.
	startTime uint64
}

func (n noted) running() bool { return n.startTime != 0 && statOf(n.pid).Starttime == n.startTime }

// signal reports whether the process was there to get it.
func (n noted) signal(signal syscall.Signal) bool {
	// The handle is taken first, so that it cannot come to mean another process.
	process, _ := os.FindProcess(n.pid)
	return n.running() && process.Signal(signal) == nil
}

// spawnAndNote leaves no process that stop would not know of.
func spawnAndNote(path string, spawn func() (pid int, err error)) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return fmt.Errorf("%w; run the hook as root, with room in /run", err)
	}
	pid, err := spawn()
	if err != nil {
		return err
	}
	spawned := noted{pid, statOf(pid).Starttime}
	if err := os.WriteFile(path, fmt.Appendln(nil, spawned.pid, spawned.startTime), 0o600); err != nil {
		spawned.signal(syscall.SIGKILL)
		return fmt.Errorf("%w; make room in /run", err)
	}
	return nil
}

func takeNote(path string) (n noted, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = fmt.Sscan(string(text), &n.pid, &n.startTime)
		err = errors.Join(err, os.Remove(path))
	}
	return n, err
}

// Start has spawn start a recorder, and notes it for stop.
// It should record nothing until then, lest it outlive the job.
func (j Job) Start(spawn func() (pid int, err error)) error {
	return spawnAndNote(j.recorderNote(), spawn)
}

// Keep notes that this process, which the prolog started, stays with the job. The epilog then sends it SIGTERM,
// after which it should call Ended and end the recorder.
func (j Job) Keep() error {
	return spawnAndNote(j.keeperNote(), func() (int, error) { return os.Getpid(), nil })
}

var exitCode = regexp.MustCompile(`^\d{1,3}:\d{1,3}$`)

// Ended gives the job's exit status and signal, as 0:0, if Slurm told the epilog of them.
func (j Job) Ended() *string {
	text, _ := os.ReadFile(j.endingNote())
	_ = os.Remove(j.endingNote())
	return lo.EmptyableToPtr(exitCode.FindString(string(text)))
}

// stop asks the job's recorder, if it has one, to finish, and waits for it up to a timeout. After that it kills
// one that has no keeper, and leaves any other to its keeper. With no timeout it kills either.
func (j Job) stop(timeout time.Duration) error {
	// The starter goes first, so that no recorder begins behind this.
	starter, _ := takeNote(j.starterNote())
	keeper, _ := takeNote(j.keeperNote())
	isKept := keeper.running()
	wasStarting := !isKept && starter.signal(syscall.SIGKILL)
	if wasStarting {
		_ = os.Remove(j.keeperNote()) // It may just have written one.
	}
	recorder, err := takeNote(j.recorderNote())
	wasRecording := recorder.signal(syscall.SIGCONT)
	if isKept {
		_ = os.WriteFile(j.endingNote(), []byte(j.getenv("SLURM_JOB_EXIT_CODE2")), 0o600)
		keeper.signal(syscall.SIGTERM)
	} else {
		recorder.signal(syscall.SIGTERM)
	}
	switch {
	case err != nil && wasStarting:
		return errors.New("the job ended before its recorder could start; check the node's user database and file systems")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("cannot tell which process is the recorder: %w; look for `gpuprof recorder` in ps", err)
	case !wasRecording:
		return errors.New("the recorder ended before the job; what it had written is kept")
	}
	for deadline := time.Now().Add(timeout); recorder.running(); time.Sleep(10 * time.Millisecond) {
		if time.Now().Before(deadline) {
			continue
		}
		// On a busy node the recorder may only be short of CPU, and killing it would lose its last rows.
		if timeout > 0 && keeper.running() {
			return nil
		}
		recorder.signal(syscall.SIGKILL)
		return fmt.Errorf("the recorder was killed after %v; if report.txt is missing, `gpuprof report` makes it", timeout)
	}
	return nil
}

// Forget is for a keeper whose recorder began too late for the epilog to hear of it.
func (j Job) Forget(recorderPID int) {
	var pid int
	text, _ := os.ReadFile(j.recorderNote())
	if _, err := fmt.Sscan(string(text), &pid); err == nil && pid == recorderPID {
		_ = os.Remove(j.recorderNote())
	}
}
