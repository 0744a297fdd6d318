//go:build linux && cgo

package keeper

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func keeperOf(t *testing.T, scheduler, id, dir string) *Keeper {
	job := store.Job{UID: uint32(os.Getuid()), Start: time.Now(), End: time.Now()}
	job.Job = trace.Job{Scheduler: scheduler, ID: id}
	return &Keeper{Store: dir, Job: job, Warn: func(warning string) { t.Log(warning) }}
}

func finish(k *Keeper) {
	k.Finish(time.Minute)
	exit(k)
}

// exit lets go of the keeper's file, as the end of its process would.
func exit(k *Keeper) {
	// Close alone leaves it locked for as long as a Sync is under way, and Fd would race with that Sync.
	if file, err := k.held.SyscallConn(); err == nil {
		_ = file.Control(func(fd uintptr) { _ = unix.Flock(int(fd), unix.LOCK_UN) })
	}
	_ = k.held.Close()
}

func isStored(dir, id string) bool {
	return store.Write(io.Discard, store.Options{Store: dir, Job: id, Format: "short"}) == nil
}

func useUnsentDirs(t *testing.T, dirs ...string) {
	usual := unsentDirs
	t.Cleanup(func() { unsentDirs = usual })
	unsentDirs = dirs
}

func TestAJobWaitsForItsOwnStore(t *testing.T) {
	// The first directory cannot be made, as on a read-only disk.
	useUnsentDirs(t, filepath.Join(os.DevNull, "spool"), t.TempDir())
	own, other := filepath.Join(t.TempDir(), "unmounted/store"), t.TempDir()
	finish(keeperOf(t, "nomad", "first", own))
	finish(keeperOf(t, "nomad", "second", other))
	if isStored(other, "first") || !isStored(other, "second") {
		t.Error("the other store should have its own job alone")
	}
	if err := os.MkdirAll(own, 0o755); err != nil {
		t.Fatal(err)
	}
	finish(keeperOf(t, "nomad", "third", own))
	if left, _ := os.ReadDir(unsentDirs[1]); !isStored(own, "first") || len(left) > 0 {
		t.Errorf("the first job was not sent, or these are left: %v", left)
	}
}

func TestAJobOutlastsAKeeperThatDiesWaitingForItsState(t *testing.T) {
	useUnsentDirs(t, t.TempDir())
	dir := t.TempDir()
	dying := keeperOf(t, "slurm", "1", dir)
	if err := dying.hold(); err != nil {
		t.Fatal(err)
	}
	_, _ = dying.held.WriteString(`{"State": "COMPL`)
	exit(dying)
	finish(keeperOf(t, "slurm", "2", dir))
	if !isStored(dir, "1") {
		t.Error("it was lost")
	}
}
