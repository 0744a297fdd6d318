package recorder

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// StartSampler starts the process that reads stacks, for a command that is no recorder.
func StartSampler() (*wire.Conn, error) { return startHelper(protocol.StacksCommand, 0, "/") }

// startHelper starts a process that runs ServeHelper and can read dir. maxBytes limits its memory, unless it is 0.
func startHelper(role string, maxBytes int64, dir string) (conn *wire.Conn, err error) {
	slack := lo.Ternary(role == protocol.StacksCommand, samplerSlack, usualSlack)
	command := &exec.Cmd{Path: ownBinary, Args: []string{"gpuprof", role, fmt.Sprint(maxBytes), dir}}
	withSlack(slack, func() { conn, err = wire.Spawn(command) })
	slog.Debug("helper started", "role", role, "error", err)
	return conn, err
}

// startGPUSampler starts a process that runs ServeGPU. NVML needs none of the capabilities that a recorder was lent.
func (s *server) startGPUSampler() (*wire.Conn, error) {
	// They belong to a thread. A detached recorder's sampler gives them up itself, as shed_linux.go explains.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !s.Detached {
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil && err != unix.EINVAL {
			return nil, err
		}
	}
	command := exec.Command(cmp.Or(s.Unprivileged, ownBinary), protocol.SamplerCommand)
	command.Env = s.Environment
	return wire.Spawn(command)
}

// ServeGPU is the GPU sampler's process.
func ServeGPU() error {
	becomeHelper()
	return serveInput(wire.Serve)
}

func serveInput(serve func(*wire.Conn)) error {
	conn, err := wire.Open(os.Stdin)
	if err != nil {
		return errOwnUse
	}
	serve(conn)
	return nil
}

// ServeHelper is a process that does for the recorder what takes no privilege, and ends with it.
func ServeHelper(role string, args []string) error {
	if len(args) != 2 {
		return errOwnUse
	}
	maxBytes, _ := strconv.ParseInt(args[0], 10, 64)
	dir := args[1]
	// It runs outside a job's cgroup, so the job's user must not take it over.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	becomeHelper()
	if err := shedCapabilities(dir); err != nil {
		return fmt.Errorf("cannot give up capabilities: %w", err)
	}
	if maxBytes > 0 {
		go func() {
			awaitGrowth[struct{}](nil, maxBytes+roomToFinish, 50*time.Millisecond)
			os.Exit(1)
		}()
	}
	if role == protocol.StacksCommand {
		debug.SetGCPercent(25) // It stays for the whole job, and makes little garbage.
		return serveInput(tracer.ServeStacks)
	}
	return serveInput(wire.Serve)
}

// shedCapabilities returns only in a process that has none. Capabilities belong to threads, so one thread
// gives them up and then runs this program again. Root keeps its access to files if it needs that
// for its run, which is often inside somebody's closed home.
func shedCapabilities(dir string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	var fileAccess uint32
	if os.Getuid() == 0 {
		fileAccess = sets[0].Permitted & (1 << unix.CAP_DAC_OVERRIDE)
	}
	if sets[0].Permitted&^fileAccess == 0 && sets[1].Permitted == 0 {
		return nil
	}
	keep := func(permitted, effective uint32) error {
		sets = [2]unix.CapUserData{{Permitted: permitted, Effective: effective}}
		return unix.Capset(&header, &sets[0])
	}
	reaches := func(path string) bool {
		return unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK|unix.X_OK, unix.AT_EACCESS) == nil
	}
	err := keep(fileAccess, 0)
	if reaches(dir) && reaches(ownBinary) {
		fileAccess = 0
	}
	// Without the last, exec would give root's, or the file's, back.
	if err = errors.Join(err, keep(fileAccess, fileAccess), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	return syscall.Exec(ownBinary, os.Args, os.Environ())
}
