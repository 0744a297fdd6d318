//go:build linux && cgo

package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

func TestZerosAndOddBytesSurvive(t *testing.T) {
	zero := new(int32(0))
	request := Request{Options: tracer.Options{
		Dir: "caf\xe9", Command: slices.Repeat([]string{"", "\xff"}, 100_000), Job: &trace.Job{Requeues: zero},
		Placement: tracer.Placement{Launch: trace.Launch{Rank: zero, Restart: zero}},
	}}
	line, theirs := pair(t)
	sender, err := wire.Open(theirs)
	if err != nil {
		t.Fatal(err)
	}
	for _, sent := range []any{&request, &Ending{Exit: &trace.Exit{Code: new(0)}}, &Reply{Variables: []string{"A=\xe9"}}} {
		go func() { _ = sender.Send(sent) }()
		got := reflect.New(reflect.TypeOf(sent).Elem()).Interface()
		if err := line.Receive(got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%T changed on the way: %v", sent, err)
		}
	}
	sender.Close()
	if err := line.Receive(new(Ending)); !errors.Is(err, io.EOF) {
		t.Errorf("at the end it gave %v", err)
	}
}

func pair(t testing.TB) (*wire.Conn, *os.File) {
	line, theirs, err := wire.Pair()
	if err != nil {
		t.Fatal(err)
	}
	return line, theirs
}

func FuzzRequest(f *testing.F) {
	whole, _ := cbor.Marshal(Request{Options: tracer.Options{Command: []string{"a", "b"}}, Version: Version})
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		line, theirs := pair(t)
		defer line.Close()
		go func() {
			_, _ = theirs.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
			wire.CloseFiles(theirs)
		}()
		var got Request
		if line.Receive(&got) == nil && len(got.Command) > len(text) {
			t.Errorf("%d bytes made %d words", len(text), len(got.Command))
		}
	}, string(whole))
}
