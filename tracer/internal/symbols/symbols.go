// Package symbols finds functions in ELF files, and the instructions in them
// that are safe and cheap to probe. A job's files may be huge or malformed, so
// it reads them in bounded pieces and never maps them.
package symbols

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/samber/lo"
)

const (
	maxExportedNames = 64 << 20
	maxHeaderBytes   = 8 << 20
	maxSectionNames  = 256 << 20
	maxFunctionBytes = 1 << 20
	maxMatches       = 64
	chunkBytes       = 1 << 20
	// maxNameBytes is how far to look for the end of a local name.
	maxNameBytes = 4096
)

// File is an x86-64 ELF file.
type File struct{ elf *elf.File }

// Function is a function's place in its file, and its machine code.
type Function struct {
	Offset uint64
	Code   []byte

	address uint64
	// symbol is its place in the table where it was found.
	symbol uint32
}

// Open reads a file's headers.
func Open(r io.ReaderAt) (*File, error) {
	if err := checkSizes(r); err != nil {
		return nil, err
	}
	file, err := elf.NewFile(r)
	if err != nil {
		return nil, err
	}
	if file.Machine != elf.EM_X86_64 || file.Class != elf.ELFCLASS64 {
		return nil, fmt.Errorf("its code is for %v, not x86-64", file.Machine)
	}
	return &File{file}, nil
}

// checkSizes looks at what debug/elf would read whole, however large the headers say that it is.
func checkSizes(r io.ReaderAt) error {
	read := func(at uint64, into any) error {
		return binary.Read(io.NewSectionReader(r, int64(at), math.MaxInt64), binary.LittleEndian, into)
	}
	var header elf.Header64
	if err := read(0, &header); err != nil {
		return err
	}
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(header.Ident[elf.EI_DATA]) != elf.ELFDATA2LSB {
		return errors.New("it is no ELF file for x86-64")
	}
	errLarge := errors.New("its headers are too large")
	// A count of 0 leaves the real one, which has no limit, to the first section.
	if header.Shnum == 0 && header.Shoff != 0 || header.Shstrndx == uint16(elf.SHN_XINDEX) || header.Phnum == math.MaxUint16 ||
		int(header.Shnum)*int(header.Shentsize)+int(header.Phnum)*int(header.Phentsize) > maxHeaderBytes {
		return errLarge
	}
	if header.Shnum == 0 {
		return nil
	}
	var names elf.Section64
	if err := read(header.Shoff+uint64(header.Shstrndx)*uint64(header.Shentsize), &names); err != nil {
		return err
	}
	// Each section gets a copy of its name.
	if names.Size > maxSectionNames/uint64(header.Shnum) || elf.SectionFlag(names.Flags)&elf.SHF_COMPRESSED != 0 {
		return errLarge
	}
	return nil
}

// Exported returns, for each key that match gives to the name of an exported
// function, those functions.
func (f *File) Exported(match func(name []byte) (key string, wanted bool)) (map[string][]Function, error) {
	table, strings := f.table(elf.SHT_DYNSYM)
	if table == nil || strings.Size > maxExportedNames {
		return nil, errors.New("it has no usable table of exported symbols")
	}
	names := make([]byte, strings.Size)
	if _, err := strings.ReadAt(names, 0); err != nil {
		return nil, err
	}
	return f.functions(table, func(at uint32) (string, bool) {
		name, _, _ := bytes.Cut(names[min(int(at), len(names)):], []byte{0})
		return match(name)
	})
}

// Local returns the functions in the full symbol table whose names start with
// prefix. A stripped file has none.
func (f *File) Local(prefix string) ([]Function, error) {
	table, strings := f.table(elf.SHT_SYMTAB)
	if table == nil {
		return nil, nil
	}
	starts, err := searchNames(strings, prefix)
	if err != nil || len(starts) == 0 {
		return nil, err
	}
	found, err := f.functions(table, func(at uint32) (string, bool) { return prefix, starts[at] })
	return found[prefix], err
}

// Named returns the functions of exactly this name, exported or not.
func (f *File) Named(name string) ([]Function, error) {
	exported, _ := f.Exported(func(other []byte) (string, bool) { return name, string(other) == name }) // A static program has none.
	if len(exported) > 0 {
		return exported[name], nil
	}
	return f.Local(name + "\x00")
}

func (f *File) table(kind elf.SectionType) (table, strings *elf.Section) {
	table = f.elf.SectionByType(kind)
	all := f.elf.Sections
	if table == nil || table.ReaderAt == nil || int(table.Link) >= len(all) || all[table.Link].ReaderAt == nil {
		return nil, nil
	}
	return table, all[table.Link]
}

// searchNames streams through a string table, which in libtorch is 70 MB.
func searchNames(strings io.ReaderAt, prefix string) (map[uint32]bool, error) {
	starts := map[uint32]bool{}
	buffer := make([]byte, chunkBytes+maxNameBytes)
	for base := int64(0); ; base += chunkBytes {
		n, err := strings.ReadAt(buffer, base)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		for at := 0; len(starts) < maxMatches; at++ {
			next := bytes.Index(buffer[at:n], []byte(prefix))
			at += next
			if next < 0 || at >= chunkBytes {
				break
			}
			// A compiler's .cold and .part pieces are not entered as the function is.
			name, _, _ := bytes.Cut(buffer[at:n], []byte{0})
			if !bytes.Contains(name, []byte(".cold")) && !bytes.Contains(name, []byte(".part")) {
				starts[uint32(base)+uint32(at)] = true
			}
		}
		if n <= chunkBytes {
			return starts, nil
		}
	}
}

func (f *File) functions(table *elf.Section, match func(name uint32) (string, bool)) (map[string][]Function, error) {
	found, seen := map[string][]Function{}, map[uint64]bool{}
	err := eachEntry(table, func(symbol uint32, entry []byte) {
		address, size := binary.LittleEndian.Uint64(entry[8:]), binary.LittleEndian.Uint64(entry[16:])
		if elf.ST_TYPE(entry[4]) != elf.STT_FUNC || elf.SectionIndex(binary.LittleEndian.Uint16(entry[6:])) == elf.SHN_UNDEF {
			return
		}
		key, wanted := match(binary.LittleEndian.Uint32(entry))
		if !wanted || seen[address] || len(found[key]) == maxMatches {
			return
		}
		if function, ok := f.read(address, size); ok {
			function.symbol = symbol
			found[key], seen[address] = append(found[key], function), true
		}
	})
	return lo.Ternary(err == nil, found, nil), err
}

// eachEntry streams through a table of symbols or of relocations, whose entries are of one size.
func eachEntry(table *elf.Section, visit func(index uint32, entry []byte)) error {
	reader, entry := bufio.NewReaderSize(table.Open(), 64<<10), make([]byte, elf.Sym64Size)
	for index := uint32(0); ; index++ {
		if _, err := io.ReadFull(reader, entry); err != nil {
			return lo.Ternary(errors.Is(err, io.EOF), nil, err)
		}
		visit(index, entry)
	}
}

func (f *File) read(address, size uint64) (Function, bool) {
	for _, segment := range f.elf.Progs {
		within := address - segment.Vaddr
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_X == 0 || within >= segment.Filesz || size > maxFunctionBytes {
			continue
		}
		code := make([]byte, size)
		_, err := segment.ReadAt(code, int64(within))
		return Function{Offset: segment.Off + within, Code: code, address: address}, err == nil
	}
	return Function{}, false
}
