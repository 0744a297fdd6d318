package cpython

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// blockBytes are read at once where neighbours will be needed, as in a stack of frames.
const blockBytes = 2048

// ErrTorn is for memory that changed as it was read.
var ErrTorn = errors.New("its stack changed as it was read")

// memory reads a process's. After a failure it gives zeros, and err says so, until begin.
type memory struct {
	file io.ReaderAt
	err  error
	// scratch holds the latest read, and blocks the last few blocks.
	scratch []byte
	blocks  [2]block
}

type block struct {
	at   uint64
	data []byte
}

// begin forgets all that was read.
func (m *memory) begin() {
	m.err = nil
	for i := range m.blocks {
		m.blocks[i].at = 0
	}
}

func (m *memory) fail() { m.err = ErrTorn }

func (m *memory) readInto(data []byte, at uint64) {
	if m.err == nil && len(data) > 0 {
		if n, _ := m.file.ReadAt(data, int64(at)); n < len(data) {
			m.fail()
		}
	}
	if m.err != nil {
		clear(data)
	}
}

// bytes is good until the next read.
func (m *memory) bytes(at, size uint64) piece {
	m.scratch = slices.Grow(m.scratch[:0], int(size))[:size]
	m.readInto(m.scratch, at)
	return m.scratch
}

func (m *memory) word(at uint64) uint64 { return m.bytes(at, 8).word(0) }
func (m *memory) int(at uint64) int32   { return m.bytes(at, 4).int(0) }

// near is bytes, out of a block. Two are kept, since frames alternate between Python's stack and C's.
func (m *memory) near(at, size uint64) piece {
	start := at &^ (blockBytes - 1)
	if start == 0 || at-start+size > blockBytes {
		return m.bytes(at, size)
	}
	if m.blocks[0].at != start {
		m.blocks[0], m.blocks[1] = m.blocks[1], m.blocks[0]
	}
	b := &m.blocks[0]
	if b.at != start {
		b.at, b.data = start, slices.Grow(b.data[:0], blockBytes)[:blockBytes]
		m.readInto(b.data, start)
	}
	return b.data[at-start:][:size]
}

// piece is a copy of a struct.
type piece []byte

func (p piece) word(at uint64) uint64 { return binary.LittleEndian.Uint64(p[at:]) }
func (p piece) int(at uint64) int32   { return int32(binary.LittleEndian.Uint32(p[at:])) }
