package symbols

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/samber/lo"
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
	starts, noStarts := f.functionStarts()
	slots, noSlots := f.slotsFor(callee)
	if err := cmp.Or(noStarts, noSlots); err != nil {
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
	segment, found := lo.Find(f.elf.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_GNU_EH_FRAME })
	var table []byte
	if found && segment.Filesz <= maxUnwindBytes {
		table, err = io.ReadAll(segment.Open())
	}
	const header, entry = 12, 8
	if err != nil || len(table) < header || !bytes.HasPrefix(table, []byte{1, 0x1b, 0x03, 0x3b}) {
		return nil, errors.New("it has no table of its functions")
	}
	for rest := table[header:]; len(rest) >= entry; rest = rest[entry:] {
		starts = append(starts, segment.Vaddr+uint64(int32(binary.LittleEndian.Uint32(rest))))
	}
	return starts, nil
}

// slotsFor gives the places where the loader puts an exported function's address.
func (f *File) slotsFor(function Function) (slots []uint64, err error) {
	for _, section := range f.elf.Sections {
		if section.Type != elf.SHT_RELA || section.ReaderAt == nil {
			continue
		}
		err = cmp.Or(err, eachEntry(section, func(_ uint32, entry []byte) {
			if elf.R_SYM64(binary.LittleEndian.Uint64(entry[8:])) == function.symbol {
				slots = append(slots, binary.LittleEndian.Uint64(entry))
			}
		}))
	}
	return slots, err
}

// calls allows for a direct call, one through a slot, and one through the linker's stub.
func (f *File) calls(function Function, callee uint64, slots []uint64) bool {
	instructions, _ := decode(function.Code)
	return slices.ContainsFunc(instructions, func(i instruction) bool {
		at, direct := i.target()
		target := function.address + uint64(at)
		goesThere := i.readsSlot(function.address, slots) || direct && (target == callee || f.isStubFor(target, slots))
		return goesThere && (i.Op == x86asm.CALL || i.Op == x86asm.JMP)
	})
}

// readsSlot is for an instruction of the code at an address.
func (i instruction) readsSlot(address uint64, slots []uint64) bool {
	memory, _ := i.Args[0].(x86asm.Mem)
	return memory.Base == x86asm.RIP && slices.Contains(slots, address+uint64(i.at+i.Len)+uint64(int32(memory.Disp)))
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
	first, _ := lo.Find(instructions, func(i instruction) bool { return i.Op != x86asm.NOP })
	return first.Op == x86asm.JMP && first.readsSlot(address, slots)
}
