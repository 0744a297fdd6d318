package summary

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

type snapshotSample struct {
	Names map[struct{ Name string }]*[2]float64
	Times []time.Time
	Zero  *int32
	Empty []int
}

func newSample() *snapshotSample {
	return &snapshotSample{
		Names: map[struct{ Name string }]*[2]float64{{"caf\xe9"}: {0.1, math.Inf(1)}, {"b"}: nil},
		Times: []time.Time{time.Unix(1e9, 1).UTC(), {}}, Zero: new(int32(0)), Empty: []int{},
	}
}

// signed puts the checksum right, as anybody who writes the file can.
func signed(packed []byte) []byte { return binary.LittleEndian.AppendUint32(packed, checksum(packed)) }

func TestValuesComeBackAsTheyWere(t *testing.T) {
	t.Parallel()
	var got snapshotSample
	if err := decodeSnapshot(appendSnapshot(nil, newSample()), &got); err != nil || !reflect.DeepEqual(&got, newSample()) {
		t.Errorf("%v: %+v", err, got)
	}
}

// It counts the whole process's allocations, so it runs alone.
func TestLengthsAreNotTrusted(t *testing.T) {
	const arrayOf50000 = "\x99\xc3\x50"
	for name, packed := range map[string][]byte{
		"nested arrays": s2.Encode(nil, bytes.Repeat([]byte(arrayOf50000), 50_000)),
		"its own size":  binary.AppendUvarint(nil, 1<<31),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := decodeSnapshot(signed(packed), new([][][4096]int64))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 20<<20 {
			t.Errorf("%s: it allocated %d bytes, and gave %v", name, allocated, err)
		}
	}
}

// It replaces a package variable, so it runs alone.
func TestAnotherBuildsSnapshotIsRefused(t *testing.T) {
	data, own := appendSnapshot(nil, newSample()), build
	defer func() { build = own }()
	build = func() uint32 { return own() + 1 }
	if decodeSnapshot(data, new(snapshotSample)) == nil {
		t.Error("it was taken")
	}
}

func FuzzSnapshot(f *testing.F) {
	plain, _ := encoder.Marshal(newSample())
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		var got snapshotSample
		if decodeSnapshot(signed(s2.Encode(nil, []byte(text))), &got) == nil && len(got.Names)+len(got.Times) > len(text) {
			t.Errorf("%d bytes made %+v", len(text), got)
		}
	}, string(plain))
}
