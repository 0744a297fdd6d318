package snapshot

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

type sample struct {
	names map[string]*[2]float64
	times []time.Time
	flag  bool
}

// The checksum is put right, as anybody who writes the file can.
func FuzzSnapshot(f *testing.F) {
	whole := Append(nil, &sample{map[string]*[2]float64{"a": {1, 2}, "b": nil}, []time.Time{time.Unix(1e9, 0)}, true})
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		var got sample
		if Decode(binary.LittleEndian.AppendUint64([]byte(text), checksum(&got, []byte(text))), &got) == nil && len(got.names)+len(got.times) > len(text) {
			t.Errorf("%d bytes made %+v", len(text), got)
		}
	}, string(whole[:len(whole)-8]))
}
