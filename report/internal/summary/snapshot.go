package summary

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"runtime/debug"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/s2"
)

// A snapshot copies values' exported fields to another process, as CBOR. It is a cache and no part of the format:
// any other build refuses it.

const (
	checksumBytes = 4
	// These are far more than a recorder writes.
	maxSnapshotBytes, maxItems = 256 << 20, 1 << 20
)

var errOther = errors.New("the snapshot is damaged, or from another build")

var (
	encoder, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.UserBufferEncMode()
	decoder, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: maxItems, MaxMapPairs: maxItems}.DecMode()
)

// appendSnapshot adds to data a copy of the values.
func appendSnapshot(data []byte, values ...any) []byte {
	var plain bytes.Buffer
	for _, value := range values {
		_ = encoder.MarshalToBuffer(value, &plain) // decodeSnapshot refuses what is short of a value.
	}
	// Every row repeats the names of its fields.
	packed := s2.Encode(nil, plain.Bytes())
	return binary.LittleEndian.AppendUint32(append(data, packed...), checksum(packed))
}

// decodeSnapshot fills the zero values that its arguments point to.
func decodeSnapshot(data []byte, values ...any) error {
	end := len(data) - checksumBytes
	if end < 0 || binary.LittleEndian.Uint32(data[end:]) != checksum(data[:end]) {
		return errOther
	}
	if size, err := s2.DecodedLen(data[:end]); err != nil || size > maxSnapshotBytes {
		return errOther
	}
	plain, err := s2.Decode(nil, data[:end])
	for i := 0; i < len(values) && err == nil; i++ {
		plain, err = decoder.UnmarshalFirst(plain, values[i])
	}
	if err != nil || len(plain) > 0 {
		return errOther
	}
	return nil
}

func checksum(data []byte) uint32 { return crc32.Update(build(), crc32.IEEETable, data) }

// build differs between any two builds that might give the same fields another meaning.
var build = sync.OnceValue(func() uint32 {
	info, _ := debug.ReadBuildInfo()
	id := fmt.Append(nil, info)
	// The linker's note hashes all the source, committed or not. Only Linux records jobs.
	if program, err := elf.Open("/proc/self/exe"); err == nil {
		if note := program.Section(".note.go.buildid"); note != nil {
			data, _ := note.Data()
			id = append(id, data...)
		}
		_ = program.Close()
	}
	return crc32.ChecksumIEEE(id)
})
