package sampler

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/internal/cpython"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// errIdle is for a thread that runs no Python: one that has not started to, or has ended.
var errIdle = errors.New("it runs no Python")

// process is one that is being sampled.
type process struct {
	// pid is what this process calls it, and ownPID what it calls itself, as in a container.
	pid, ownPID int32
	memory      *os.File
	python      *cpython.Process
	failures    int

	// The thread that is followed was found for wanted. stat is the kernel's file on it, or nil.
	wanted uint32
	thread *cpython.Thread
	stat   *os.File
	// root is the outermost frame of its last stack.
	root trace.Frame
}

// binaries has each file that has been read, since a job's processes mostly share one.
type binaries map[tree.FileID]*cpython.Binary

// open takes over the files.
func (all binaries) open(t Process, memory *os.File, images []*os.File) (*process, error) {
	defer wire.CloseFiles(images...)
	err := cpython.ErrNoInterpreter
	for i := 0; i < len(images) && errors.Is(err, cpython.ErrNoInterpreter); i++ {
		var binary *cpython.Binary
		if binary, err = all.read(images[i]); err != nil {
			continue
		}
		p := &process{pid: t.PID, ownPID: tree.OwnID(t.PID), memory: memory}
		if p.python, err = cpython.Open(rawFile(memory.Fd()), binary, t.Images[i].Start, t.Images[i].Offset); err == nil {
			return p, nil
		}
	}
	_ = memory.Close()
	return nil, err
}

func (all binaries) read(file *os.File) (*cpython.Binary, error) {
	id, err := tree.IDOf(file)
	if err != nil {
		return nil, err
	}
	if all[id] == nil {
		all[id], err = cpython.ReadBinary(file)
	}
	return all[id], err
}

// rawFile makes one system call for each read.
type rawFile uintptr

func (f rawFile) ReadAt(data []byte, at int64) (int, error) { return unix.Pread(int(f), data, at) }

func (p *process) forgetThread() {
	wire.CloseFiles(p.stat)
	p.thread, p.stat = nil, nil
}

// outerIDs maps what the process calls each of its threads to what this one does.
func (p *process) outerIDs() map[int32]int32 {
	ids := map[int32]int32{}
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid))
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		if p.ownPID == p.pid {
			ids[int32(id)] = int32(id)
		} else {
			ids[tree.OwnID(int32(id))] = int32(id)
		}
	}
	return ids
}

// follow finds a thread by either of its ids: the hook gives the one, and the probes the other.
func (p *process) follow(wanted uint32) error {
	if p.thread != nil && p.wanted == wanted {
		return nil
	}
	p.forgetThread()
	threads, err := p.python.AllThreads(p.ownPID)
	if err != nil || len(threads) == 0 {
		return p.explain(err)
	}
	at, outer := 0, p.pid
	if wanted != 0 {
		ids := p.outerIDs()
		at = slices.IndexFunc(threads, func(t cpython.Thread) bool { return t.ID == int32(wanted) || ids[t.ID] == int32(wanted) })
		if at < 0 {
			return errIdle
		}
		outer = ids[threads[at].ID]
	}
	p.wanted, p.thread = wanted, &threads[at]
	p.stat, _ = os.Open(fmt.Sprintf("/proc/%d/task/%d/stat", p.pid, outer))
	return nil
}

// explain tells a process that has gone, whose memory reads as empty and gives no error, from one that makes no sense.
func (p *process) explain(err error) error {
	if _, fault := rawFile(p.memory.Fd()).ReadAt([]byte{0}, 0); err == nil || fault == nil {
		return errIdle
	}
	return err
}

// isRunning is nil if the kernel does not say, as when stat is nil.
func (p *process) isRunning() *bool {
	// The state follows the name, which is at most 15 bytes and in brackets.
	var start [48]byte
	n, _ := rawFile(p.stat.Fd()).ReadAt(start[:], 0)
	at := bytes.LastIndexByte(start[:max(n, 0)], ')')
	if at < 0 || at+2 >= n {
		return nil
	}
	return new(start[at+2] == 'R')
}

// sample also says whether the thread is running.
// It tries again at once, since giving up would leave out the code that makes the most calls.
func (p *process) sample(wanted uint32, frames trace.Frames, now int64) (stack cpython.Stack, _ *bool, err error) {
	const tries, sightings = 12, 6
	var newRoot trace.Frame
	seen := 0
	for range tries {
		if err := p.follow(wanted); err != nil {
			return stack, nil, err
		}
		if stack, err = p.python.Read(*p.thread, frames, now); err != nil {
			continue
		}
		if len(stack.Frames) == 0 {
			p.forgetThread()
			return stack, nil, errIdle
		}
		// A frame that has just returned may end the chain early, so a new root must be seen several times in a row.
		root := trace.Frame{Function: stack.Frames[0].Function, File: stack.Frames[0].File}
		if root != newRoot {
			newRoot, seen = root, 0
		}
		if seen++; root == p.root || seen == sightings {
			p.root = root
			return stack, p.isRunning(), nil
		}
		err = cpython.ErrTorn
	}
	p.forgetThread()
	return stack, nil, p.explain(err)
}

// dump gives the target's thread, and the others that are in the user's code.
func (p *process) dump(target Target, now int64) (dumps []Dump) {
	const maxOthers = 16
	stack, running, err := p.sample(target.Thread, nil, now)
	if err == nil || errors.Is(err, errIdle) {
		dumps = append(dumps, Dump{ID: target.ID, IsSampled: true, Running: running, Frames: trim(stack.Frames)})
	}
	threads, _ := p.python.AllThreads(p.ownPID)
	for _, thread := range threads {
		if p.thread != nil && thread == *p.thread || len(dumps) > maxOthers {
			continue
		}
		if stack, err := p.python.Read(thread, nil, now); err == nil && slices.ContainsFunc(stack.Frames, isUsers) {
			dumps = append(dumps, Dump{ID: target.ID, Frames: trim(stack.Frames)})
		}
	}
	return dumps
}

func isUsers(f trace.Frame) bool { return f.Library() == "" && f.File != "<string>" && !isHooks(f) }
