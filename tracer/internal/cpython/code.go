package cpython

import (
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	maxCodes          = 2048
	maxLinesOfCode    = 512
	maxLineTableBytes = 1 << 20
	// Of a longer name, the end is kept.
	maxTextRunes = 400
	// maxTrust is the longest that a code object is taken to be the same without a look.
	maxTrust = int64(2 * time.Second)
	// yieldingFlags are CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR.
	yieldingFlags = 0x20 | 0x80 | 0x200
)

// code is what is known of a code object.
type code struct {
	identity
	name, file string
	lineTable  []byte
	// lines remembers what lineOf gave, by offset.
	lines map[int]int
	// An address is reused once its object is freed, so trust grows with the time for which it has stayed the same.
	since, trustedUntil int64
}

// identity is enough to tell a code object from a later one at the same address.
type identity struct {
	nameAt, fileAt, lineTableAt, copiesAt uint64
	firstLine                             int32
	yields                                bool
}

// codeAt is nil if there is no code object there.
func (p *Process) codeAt(at uint64, now int64) *code {
	known := p.codes[at]
	if known != nil && now < known.trustedUntil {
		return known
	}
	object := p.memory.bytes(at, p.codeBytes())
	if object.word(p.Type) != p.codeType {
		return nil
	}
	id := identity{
		nameAt: object.word(p.Name), fileAt: object.word(p.File), lineTableAt: object.word(p.LineTable),
		firstLine: object.int(p.FirstLine),
	}
	if p.Copies != 0 {
		id.copiesAt = object.word(p.Copies)
	}
	if p.Flags != 0 {
		id.yields = object.int(p.Flags)&yieldingFlags != 0
	}
	if known != nil && known.identity == id {
		// A module's code is freed as soon as it has run, however long that took.
		if known.name != "<module>" {
			known.trustedUntil = now + min((now-known.since)/2, maxTrust)
		}
		return known
	}
	c := &code{identity: id, name: p.text(id.nameAt), file: p.text(id.fileAt), lines: map[int]int{}, since: now}
	size := p.memory.word(id.lineTableAt + p.BytesSize)
	if size > maxLineTableBytes {
		return nil
	}
	c.lineTable = make([]byte, size)
	p.memory.readInto(c.lineTable, id.lineTableAt+p.BytesData)
	if p.memory.err != nil {
		return nil
	}
	if len(p.codes) >= maxCodes {
		clear(p.codes)
	}
	p.codes[at] = c
	return c
}

func (c *code) frame(minor, offset int) (_ trace.Frame, ok bool) {
	line, ok := c.lines[offset]
	if !ok {
		line, ok = lineOf(minor, c.lineTable, int(c.firstLine), offset)
		if ok && len(c.lines) < maxLinesOfCode {
			c.lines[offset] = line
		}
	}
	return trace.Frame{Function: c.name, File: c.file, Line: line}, ok
}

// text reads a str, with whatever a terminal would act on replaced.
func (p *Process) text(at uint64) string {
	const compact, ascii = 1 << 3, 1 << 4
	state := p.memory.int(at + p.TextState)
	// The first field says whether it is interned.
	if p.FreeThreaded != 0 && p.minor >= 14 {
		state >>= 8
	} else {
		state >>= 2
	}
	width, length, data := uint64(state&7), p.memory.word(at+p.TextLength), at+p.ASCIIData
	switch {
	case width != 1 && width != 2 && width != 4:
		p.memory.fail()
		return ""
	case state&compact == 0: // It is of a subclass.
		return "?"
	case state&ascii == 0:
		data += p.WideExtra
	}
	kept := min(length, maxTextRunes)
	var text strings.Builder
	for unit := range slices.Chunk(p.memory.bytes(data+(length-kept)*width, kept*width), int(width)) {
		var wide [4]byte
		copy(wide[:], unit)
		r := piece(wide[:]).int(0)
		text.WriteRune(lo.Ternary(unicode.IsPrint(r), r, '?'))
	}
	return text.String()
}
