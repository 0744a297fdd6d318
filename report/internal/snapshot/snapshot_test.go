package snapshot

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"testing"
)

func TestNestedLengthsCannotClaimMuchMemory(t *testing.T) {
	// Each length fits in the data that is left, and each of its items is large.
	var got [][][4096]int64
	data := bytes.Repeat(binary.AppendUvarint(nil, 50_000), 50_000)
	data = binary.LittleEndian.AppendUint64(data, checksum(&got, data))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := Decode(data, &got)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || allocated > 20<<20 {
		t.Errorf("it allocated %d bytes, and gave %v", allocated, err)
	}
}

func TestAnotherBuildsSnapshotIsRefused(t *testing.T) {
	data, own := Append(nil, &sample{flag: true}), build
	if err := Decode(data, new(sample)); err != nil {
		t.Fatal(err)
	}
	defer shapes.Clear()
	defer func() { build = own }()
	build = func() string { return own() + " and one more commit" }
	if shapes.Clear(); Decode(data, new(sample)) == nil {
		t.Error("it was taken")
	}
}
