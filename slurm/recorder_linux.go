package slurm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// stateDir is root's alone, and is emptied by a reboot.
const stateDir = "/run/gpuprof"

func (j Job) statePath() string { return filepath.Join(stateDir, "slurm-"+j.node()+"-"+j.ID) }

// birthOf tells a process from a later one with its pid. It is 0 for one that has ended.
func birthOf(pid int) uint64 {
	if process, err := procfs.NewProc(pid); err == nil {
		if stat, err := process.Stat(); err == nil && stat.State != "Z" {
			return stat.Starttime
		}
	}
	return 0
}

// Start has start spawn a recorder, and notes it for Stop. It should record nothing until then, lest it outlive the job.
func (j Job) Start(start func() (pid int, err error)) error {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return fmt.Errorf("%w; run the hook as root, with room in /run", err)
	}
	pid, err := start()
	if err != nil {
		return err
	}
	if err := os.WriteFile(j.statePath(), fmt.Appendln(nil, pid, birthOf(pid)), 0o600); err != nil {
		return fmt.Errorf("%w; make room in /run", err)
	}
	return nil
}

// Stop asks the job's recorder, if it has one, to finish, and kills it after patience.
func (j Job) Stop(patience time.Duration) error {
	text, err := os.ReadFile(j.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var pid int
	var birth uint64
	if err == nil {
		_, err = fmt.Sscan(string(text), &pid, &birth)
	}
	if err = errors.Join(err, os.Remove(j.statePath())); err != nil {
		return fmt.Errorf("cannot tell which process is the recorder: %w; look for `gpuprof recorder` in ps", err)
	}
	// The handle is taken first, so that it cannot come to mean another process.
	process, _ := os.FindProcess(pid)
	if birth == 0 || birthOf(pid) != birth {
		return errors.New("the recorder ended before the job; what it had written is kept")
	}
	_ = process.Signal(syscall.SIGTERM)
	_ = process.Signal(syscall.SIGCONT)
	for deadline := time.Now().Add(patience); birthOf(pid) == birth; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			_ = process.Kill()
			return fmt.Errorf("the recorder was killed after %v; if report.txt is missing, `gpuprof report` makes it", patience)
		}
	}
	return nil
}
