package tree

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/prometheus/procfs"
)

// This file reads /proc for one process. Each function gives zeros for one that has gone.

const maxEnvironBytes, maxCommandBytes = 2 << 20, 64 << 10

// Environ gives the variables that a process started with.
func Environ(pid int32) []string { return wordsOf(pid, "environ", maxEnvironBytes) }

// Command gives a process's command line.
func Command(pid int32) []string { return wordsOf(pid, "cmdline", maxCommandBytes) }

func wordsOf(pid int32, name string, limit int64) []string {
	file, err := os.Open(fmt.Sprintf("/proc/%d/%s", pid, name))
	if err != nil {
		return []string{}
	}
	defer func() { _ = file.Close() }()
	if text, _ := io.ReadAll(io.LimitReader(file, limit)); len(text) > 0 {
		return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	}
	return []string{}
}

func statOf(pid int32) (stat procfs.ProcStat) {
	if process, err := procfs.NewProc(int(pid)); err == nil {
		stat, _ = process.Stat()
	}
	return stat
}

func statusOf(pid int32) (status procfs.ProcStatus) {
	if process, err := procfs.NewProc(int(pid)); err == nil {
		status, _ = process.NewStatus()
	}
	return status
}

// ParentOf also says whether the process itself is still running.
func ParentOf(pid int32) (parent int32, running bool) {
	stat := statOf(pid)
	return int32(stat.PPID), stat.State != "" && (stat.State != "Z" || stat.NumThreads > 1)
}

// Alive is false for a process that has exited, even if nobody has waited for it.
func Alive(pid int32) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return !errors.Is(err, os.ErrNotExist)
}

// OwnID is what a process or a thread is called in its own pid namespace, or else id.
func OwnID(id int32) int32 {
	if ids := statusOf(id).NSpids; len(ids) > 0 {
		return int32(ids[len(ids)-1])
	}
	return id
}

// HasOwnNamespace reports whether a process's of a kind, such as "mnt", differs from this one's.
func HasOwnNamespace(pid int32, kind string) bool {
	ours, _ := os.Readlink("/proc/self/ns/" + kind)
	theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
	return err == nil && ours != theirs
}
