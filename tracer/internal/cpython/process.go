package cpython

import (
	"fmt"
	"io"
	"slices"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxThreads, maxInterpreters = 4096, 256
	// maxDepth is four times Python's default limit on recursion.
	maxDepth = 4096
	// A frame whose owner is this or higher is the interpreter's own, and runs no Python code.
	firstShimOwner = 3
	// activeBit is set in the status of a thread that holds the GIL, or would.
	activeBit = 1 << 4
)

// Process is one that runs Python. It is for one goroutine.
type Process struct {
	layout
	minor             int
	memory            *memory
	runtime, codeType uint64
	interpreter       uint64
	codes             map[uint64]*code
}

// Thread is one that Python knows.
type Thread struct {
	// ID is what the process calls it, or 0 if that is not known.
	ID             int32
	state, pthread uint64
}

// Stack is what a thread was doing.
type Stack struct {
	Frames trace.Frames
	// Collecting says that some thread was collecting garbage, which holds up all.
	// An exact count would need gc.callbacks, in which Python would swallow a Ctrl-C.
	HoldsGIL, Collecting bool
}

// Open takes a process's memory, in which the binary's code from offset on is mapped at start.
func Open(file io.ReaderAt, b *Binary, start, offset uint64) (*Process, error) {
	shift, err := b.shift(start, offset)
	if err != nil {
		return nil, err
	}
	p := &Process{
		minor: b.minor, memory: &memory{file: file}, runtime: b.runtime + shift, codeType: b.codeType + shift,
		codes: map[uint64]*code{},
	}
	if b.version != 0 {
		p.minor = int(p.memory.int(b.version+shift) >> 16 & 0xff)
	}
	switch {
	case p.memory.err != nil:
		return nil, p.memory.err
	case p.minor < oldestMinor || p.minor > newestMinor:
		return nil, fmt.Errorf("it is Python 3.%d, and this gpuprof reads 3.%d to 3.%d", p.minor, oldestMinor, newestMinor)
	}
	p.layout, err = layoutOf(p.minor, p.memory, p.runtime)
	return p, err
}

// AllThreads lists those of the main interpreter, the main thread first. There are none until Python has started.
// pid is what the process calls itself.
func (p *Process) AllThreads(pid int32) (threads []Thread, _ error) {
	m := p.memory
	m.begin()
	// Both lists have the newest first.
	p.interpreter = 0
	for next, n := m.word(p.runtime+p.Interpreters), 0; next != 0 && n < maxInterpreters; n++ {
		p.interpreter, next = next, m.word(next+p.NextInterpreter)
	}
	if p.interpreter == 0 {
		return nil, m.err
	}
	for next := m.word(p.interpreter + p.Threads); next != 0 && len(threads) < maxThreads; {
		state := m.bytes(next, p.threadBytes())
		thread := Thread{state: next, pthread: state.word(p.Pthread)}
		if p.NativeID != 0 {
			thread.ID = state.int(p.NativeID)
		}
		threads, next = append(threads, thread), state.word(p.NextThread)
	}
	if m.err != nil || len(threads) == 0 {
		return nil, m.err
	}
	slices.Reverse(threads)
	if p.NativeID == 0 {
		p.askLibc(threads, pid)
	}
	return threads, nil
}

// askLibc finds the threads' ids before 3.11. The main thread's, which is known, shows where the C library keeps them.
func (p *Process) askLibc(threads []Thread, pid int32) {
	const glibcOnX86, glibcOnArm, muslOnX86 = 720, 208, 48
	for _, offset := range []uint64{glibcOnX86, glibcOnArm, muslOnX86} {
		p.memory.begin()
		if p.memory.int(threads[0].pthread+offset) != pid {
			continue
		}
		for i, thread := range threads {
			p.memory.begin()
			threads[i].ID = p.memory.int(thread.pthread + offset)
		}
		return
	}
}

// Read gives a thread's stack, or ErrTorn, which is also what a thread that has ended gives.
// It reuses the array of frames. now is in nanoseconds, on any clock.
func (p *Process) Read(thread Thread, frames trace.Frames, now int64) (stack Stack, _ error) {
	m := p.memory
	m.begin()
	stack.Collecting = m.int(p.interpreter+p.GC+p.Collecting) != 0
	if p.GILHolder != 0 {
		gil := m.bytes(p.runtime+p.GILHolder, p.GILLocked-p.GILHolder+4)
		stack.HoldsGIL = gil.word(0) == thread.state && gil.int(p.GILLocked-p.GILHolder) > 0
	}
	state := m.bytes(thread.state, p.threadBytes())
	if state.word(p.Pthread) != thread.pthread {
		return stack, ErrTorn
	}
	if p.Status != 0 {
		stack.HoldsGIL = state.int(p.Status)&activeBit != 0
	}
	at := state.word(p.Frame)
	if p.minor == 11 || p.minor == 12 {
		at = m.word(at + p.InnerFrame)
	}
	// The frames change fastest, so all are copied before any is looked into.
	var room [64]rawFrame
	raw := p.walk(at, room[:0])
	stack.Frames = frames[:0]
	for i, frame := range slices.Backward(raw) {
		c := p.codeAt(frame.code, now)
		if c == nil || i == len(raw)-1 && p.isCutOff(frame, c) || !p.appendFrame(&stack.Frames, frame, c) {
			return stack, ErrTorn
		}
	}
	return stack, m.err
}

type rawFrame struct {
	code, instruction uint64
	copyIndex         int32
	hasCaller         bool
}

// isCutOff is true if a chain's outermost frame is not the thread's. A generator loses its caller whenever it yields.
func (p *Process) isCutOff(outermost rawFrame, c *code) bool {
	// From 3.12 every stack starts with a frame of the interpreter's own.
	if p.minor >= 12 {
		return !outermost.hasCaller
	}
	// Before that, a generator which C code runs with no Python beneath it looks the same, and goes unread.
	return c.yields
}

// walk gives the frames from the innermost.
func (p *Process) walk(at uint64, frames []rawFrame) []rawFrame {
	read, size := p.memory.near, p.frameBytes()
	if p.minor < 11 {
		read = p.memory.bytes // Each is an object of its own.
	}
	for depth := 0; at != 0 && p.memory.err == nil; depth++ {
		if depth == 2*maxDepth {
			p.memory.fail()
		}
		frame := read(at, size)
		at = frame.word(p.Caller)
		if p.Owner != 0 && frame[p.Owner] >= firstShimOwner {
			continue
		}
		const tagBits = 3
		next := rawFrame{code: frame.word(p.Code) &^ tagBits, instruction: frame.word(p.Instruction), hasCaller: at != 0}
		if p.Copies != 0 {
			next.copyIndex = frame.int(p.CopyIndex)
		}
		frames = append(frames, next)
	}
	return frames
}

func (p *Process) appendFrame(frames *trace.Frames, raw rawFrame, c *code) (ok bool) {
	// From 3.13 a frame of this name, with no source, checks what __init__ returns.
	if c.file == "__init__" {
		return true
	}
	var offset int
	switch {
	case p.minor == 9:
		offset = int(int32(raw.instruction))
	case p.minor == 10:
		offset = instructionBytes * int(int32(raw.instruction))
	case raw.copyIndex > 0:
		// The array starts with its size.
		offset = int(raw.instruction - p.memory.word(c.copiesAt+8*uint64(1+raw.copyIndex)))
	default:
		offset = int(raw.instruction - raw.code - p.Bytecode)
	}
	frame, ok := c.frame(p.minor, offset)
	if !ok || offset < -instructionBytes {
		c.trustedUntil = 0
		return false
	}
	*frames = append(*frames, frame)
	return true
}
