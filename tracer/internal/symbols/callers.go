package symbols

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sort"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

const (
	// neighbourhood is several times what one source file compiles to.
	neighbourhood  = 64 << 10
	maxUnwindBytes = 32 << 20
	stubBytes      = 16
)

// CallersNear finds the functions around near that call or jump to callee, which is exported. It
// needs no symbol table: a stripped file still lists where functions start, for the unwinder.
func (f *File) CallersNear(near, callee Function) ([]Function, error) {
	starts, err := f.functionStarts()
	if err != nil {
		return nil, err
	}
	slots, err := f.slotsFor(callee)
	if err != nil {
		return nil, err
	}
	var callers []Function
	first := sort.Search(len(starts), func(i int) bool { return starts[i]+neighbourhood >= near.address })
	for i := first; i+1 < len(starts) && starts[i] <= near.address+neighbourhood && len(callers) < maxMatches; i++ {
		if function, ok := f.read(starts[i], starts[i+1]-starts[i]); ok && !f.isStub(starts[i]) &&
			f.calls(function, callee.address, slots) {
			callers = append(callers, function)
		}
	}
	return callers, nil
}

// functionStarts reads the sorted table of .eh_frame_hdr, in the one encoding that linkers use.
func (f *File) functionStarts() (starts []uint64, err error) {
	at := slices.IndexFunc(f.elf.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_GNU_EH_FRAME && p.Filesz <= maxUnwindBytes })
	var table []byte
	if at >= 0 {
		table, err = io.ReadAll(f.elf.Progs[at].Open())
	}
	const header, entry = 12, 8
	if err != nil || len(table) < header || !bytes.HasPrefix(table, []byte{1, 0x1b, 0x03, 0x3b}) {
		return nil, errors.New("it has no table of its functions")
	}
	for rest := table[header:]; len(rest) >= entry; rest = rest[entry:] {
		starts = append(starts, f.elf.Progs[at].Vaddr+uint64(int32(binary.LittleEndian.Uint32(rest))))
	}
	return starts, nil
}

// slotsFor gives the places where the loader puts an exported function's address.
func (f *File) slotsFor(function Function) (slots []uint64, err error) {
	for _, section := range f.elf.Sections {
		if section.Type != elf.SHT_RELA || section.ReaderAt == nil {
			continue
		}
		reader := bufio.NewReaderSize(section.Open(), 64<<10)
		for entry := make([]byte, 24); ; {
			if _, err := io.ReadFull(reader, entry); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, err
			}
			if elf.R_SYM64(binary.LittleEndian.Uint64(entry[8:])) == function.symbol {
				slots = append(slots, binary.LittleEndian.Uint64(entry))
			}
		}
	}
	return slots, nil
}

// calls allows for a direct call, one through a slot, and one through the linker's stub.
func (f *File) calls(function Function, callee uint64, slots []uint64) bool {
	instructions, _ := decode(function.Code)
	return slices.ContainsFunc(instructions, func(i instruction) bool {
		if i.Op != x86asm.CALL && i.Op != x86asm.JMP {
			return false
		}
		if memory, ok := i.Args[0].(x86asm.Mem); ok && memory.Base == x86asm.RIP {
			return slices.Contains(slots, function.address+uint64(i.at+i.Len)+uint64(int32(memory.Disp)))
		}
		at, direct := i.target()
		target := function.address + uint64(at)
		return direct && (target == callee || f.isStubFor(target, slots))
	})
}

func (f *File) isStub(address uint64) bool {
	return slices.ContainsFunc(f.elf.Sections,
		func(s *elf.Section) bool { return strings.HasPrefix(s.Name, ".plt") && address-s.Addr < s.Size })
}

func (f *File) isStubFor(address uint64, slots []uint64) bool {
	if !f.isStub(address) {
		return false
	}
	stub, _ := f.read(address, stubBytes)
	instructions, _ := decode(stub.Code)
	for _, i := range instructions {
		if i.Op != x86asm.NOP {
			memory, ok := i.Args[0].(x86asm.Mem)
			return ok && i.Op == x86asm.JMP && slices.Contains(slots, address+uint64(i.at+i.Len)+uint64(int32(memory.Disp)))
		}
	}
	return false
}
