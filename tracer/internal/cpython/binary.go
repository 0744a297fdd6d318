package cpython

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"

	"github.com/samber/lo"
)

// ErrNoInterpreter is for a file that has none, such as a python that only links to libpython.
var ErrNoInterpreter = errors.New("it exports no _PyRuntime, so it is stripped, or no CPython 3")

// Binary is a program or library that holds an interpreter. Its addresses are those in the file.
type Binary struct {
	runtime, codeType uint64
	// From 3.11, version is the address of Py_Version. Earlier ones have a minor, told by what they export.
	version  uint64
	minor    int
	segments []elf.ProgHeader
}

// ReadBinary takes an ELF file.
func ReadBinary(r io.ReaderAt) (*Binary, error) {
	file, err := elf.NewFile(r)
	if err != nil {
		return nil, err
	}
	if file.Class != elf.ELFCLASS64 || file.Data != elf.ELFDATA2LSB {
		return nil, errors.New("it is not a 64-bit program")
	}
	symbols, _ := file.DynamicSymbols()
	addresses := map[string]uint64{}
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			addresses[symbol.Name] = symbol.Value
		}
	}
	b := &Binary{runtime: addresses["_PyRuntime"], codeType: addresses["PyCode_Type"], version: addresses["Py_Version"]}
	switch {
	case b.runtime == 0 || b.codeType == 0:
		return nil, ErrNoInterpreter
	case addresses["PyModule_AddObjectRef"] != 0:
		b.minor = 10
	case addresses["PyFrame_GetBack"] != 0:
		b.minor = 9
	default:
		return nil, fmt.Errorf("it is older than Python 3.%d", oldestMinor)
	}
	b.segments = lo.FilterMap(file.Progs, func(segment *elf.Prog, _ int) (elf.ProgHeader, bool) {
		return segment.ProgHeader, segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_X != 0
	})
	return b, nil
}

// shift gives how far the file was moved, if its code from offset on is mapped at start.
func (b *Binary) shift(start, offset uint64) (uint64, error) {
	for _, segment := range b.segments {
		if offset < segment.Off+segment.Filesz {
			return start - offset - (segment.Vaddr - segment.Off), nil
		}
	}
	return 0, errors.New("its file has changed since it was started")
}
