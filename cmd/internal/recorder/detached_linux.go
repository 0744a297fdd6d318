package recorder

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// SpawnDetached starts a recorder that is a user but for the capabilities of eBPF, and whose files are
// closed to other users. It outlives this process only once Begin has been called.
func SpawnDetached(uid, gid string, log *os.File) (c *Client, pid int, err error) {
	credential := credentialOfJob(uid, gid)
	syscall.Umask(0o077)
	c = &Client{Log: log, Warn: func(string) {}}
	// It is no ancestor of the job, as Yama asks, and the job may have a user namespace of its own.
	// Files' modes still keep it from the memory of any other user's processes.
	if err := c.spawn(ownBinary, syscall.SysProcAttr{Credential: credential, AmbientCaps: capabilitiesToLend(unix.CAP_SYS_PTRACE)}); err != nil {
		return nil, 0, err
	}
	return c, c.process.Pid, nil
}

// Begin has a detached recorder record. Its answer comes on Replies, which closes when it has gone.
func (c *Client) Begin(request protocol.Request) {
	request.Version, request.Detached = protocol.Version, true
	_ = c.line.Send(request) // The epilog tells of a recorder that has died.
}

// Replies has a detached recorder's: one when it is ready or has given up, and one when it has ended.
func (c *Client) Replies() <-chan protocol.Reply { return c.replies }

// End asks a detached recorder to finish.
func (c *Client) End(exitCode *string) { _ = c.line.Send(protocol.Ending{ExitCode: exitCode}) }

// Kill is for one that does not.
func (c *Client) Kill() { _ = c.process.Kill() }

// Statuses has the latest that has not been taken.
func (c *Client) Statuses() <-chan protocol.Status { return c.statuses }

// A detached recorder runs outside the job's cgroup, so its end has limits too.
const roomToFinish, timeToFinish = 128 << 20, 2 * time.Minute

// awaitEnd returns at the keeper's word, at a signal, or when this process has outgrown its limit.
func (s *server) awaitEnd(terminated chan os.Signal) (exitCode *string) {
	var toldCode atomic.Pointer[string]
	go func() {
		// Its keeper may die before the job does.
		if told := new(protocol.Ending); s.line.Receive(told) == nil {
			toldCode.Store(told.ExitCode)
			terminated <- syscall.SIGTERM
		}
	}()
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), s.MaxMemoryBytes/2))
	if taken := awaitGrowth(terminated, s.MaxMemoryBytes, time.Second); taken > 0 {
		s.warn(fmt.Sprintf("recording ends early, since the recorder has taken %d MiB; raise memory_limit", taken>>20))
	}
	go func() {
		awaitGrowth(time.After(timeToFinish), s.MaxMemoryBytes+roomToFinish, 50*time.Millisecond)
		s.warn("the recorder gave up on the report, for want of time or memory; run `gpuprof report` on the directory")
		os.Exit(1)
	}()
	return toldCode.Load()
}

// awaitGrowth gives the resident size once it is over maxBytes, or 0 if until comes first.
func awaitGrowth[T any](until <-chan T, maxBytes int64, every time.Duration) int {
	self, _ := procfs.Self()
	for ticks := time.Tick(every); ; {
		select {
		case <-until:
			return 0
		case <-ticks:
		}
		if stat, err := self.Stat(); err == nil && int64(stat.ResidentMemory()) > maxBytes {
			return stat.ResidentMemory()
		}
	}
}
