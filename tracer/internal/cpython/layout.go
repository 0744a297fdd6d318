// Package cpython reads the stacks of a running CPython, 3.9 to 3.14, out of its memory. It never stops the
// process, so anything that it reads may be half changed, and is checked. It reads names and line numbers, and no value.
package cpython

import (
	_ "embed"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
)

// The minor versions that layouts.json has, and the first that lists its own offsets.
const oldestMinor, newestMinor, firstToList = 9, 14, 13

// layoutsJSON is made from each release's headers by `go test -update`, which otherwise checks it.
//
//go:embed layouts.json
var layoutsJSON []byte

// layout has the offsets of the fields that are read, on 64-bit Linux. From 3.13, layouts.json gives
// instead the place of each offset in the table that _PyRuntime starts with.
type layout struct {
	// _PyRuntime. From 3.12, a thread's Status says whether it holds the GIL.
	Interpreters, GILHolder, GILLocked uint64 `json:",omitempty"`
	// PyInterpreterState. Collecting counts from GC.
	NextInterpreter, Threads, GC, Collecting uint64 `json:",omitempty"`
	// PyThreadState. In 3.11 and 3.12, Frame leads to a _PyCFrame, which has InnerFrame.
	NextThread, Frame, InnerFrame, Pthread, NativeID, Status uint64 `json:",omitempty"`
	// A frame. Without the GIL, 3.14 gives each thread a copy of the bytecode, at CopyIndex in its code's Copies.
	Caller, Code, Instruction, Owner, CopyIndex uint64 `json:",omitempty"`
	// A code object. Its Flags are needed only before 3.12.
	Type, File, Name, FirstLine, LineTable, Bytecode, Copies, Flags uint64 `json:",omitempty"`
	// bytes and str. Text that is not ASCII starts WideExtra bytes later.
	BytesSize, BytesData, TextLength, TextState, ASCIIData, WideExtra uint64 `json:",omitempty"`
	// FreeThreaded is 1 in a build without the GIL.
	FreeThreaded uint64 `json:",omitempty"`
}

var errLayout = errors.New("its table of offsets makes no sense")

func layoutOf(minor int, memory *memory, runtime uint64) (layout, error) {
	var all map[int]layout
	if err := json.Unmarshal(layoutsJSON, &all); err != nil {
		return layout{}, err
	}
	l := all[minor]
	if minor < firstToList {
		return l, nil
	}
	const cookie = "xdebugpy"
	if string(memory.bytes(runtime, uint64(len(cookie)))) != cookie {
		return l, errLayout
	}
	for field, value := range reflect.ValueOf(&l).Elem().Fields() {
		if value.Uint() != 0 && field.Name != "WideExtra" {
			value.SetUint(memory.word(runtime + value.Uint()))
		}
	}
	// These are read as parts of one piece.
	if max(l.threadBytes(), l.frameBytes(), l.codeBytes(), l.ASCIIData) > blockBytes {
		return l, errLayout
	}
	return l, memory.err
}

// A field is at most a word. An absurd offset is kept from wrapping round.
func extent(offsets ...uint64) uint64 { return min(slices.Max(offsets), 1<<32) + 8 }

func (l *layout) threadBytes() uint64 {
	return extent(l.NextThread, l.Frame, l.Pthread, l.NativeID, l.Status)
}

func (l *layout) frameBytes() uint64 {
	return extent(l.Caller, l.Code, l.Instruction, l.Owner, l.CopyIndex)
}

func (l *layout) codeBytes() uint64 {
	return extent(l.Type, l.File, l.Name, l.FirstLine, l.LineTable, l.Copies, l.Flags)
}
