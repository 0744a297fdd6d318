//go:build linux && cgo

package protocol

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestZerosAndOddBytesSurvive(t *testing.T) {
	zero := new(int32(0))
	request := Request{Options: tracer.Options{
		Dir: "caf\xe9", Command: slices.Repeat([]string{"", "\xff"}, 100_000), Job: &trace.Job{Requeues: zero},
		Placement: tracer.Placement{Launch: trace.Launch{Rank: zero, Restart: zero}},
	}}
	line := NewLine(new(bytes.Buffer))
	for _, sent := range []any{&request, &Ending{Exit: &trace.Exit{Code: new(0)}}, &Reply{Variables: []string{"A=\xe9"}}} {
		line.Send(sent)
		got := reflect.New(reflect.TypeOf(sent).Elem()).Interface()
		if err := line.Receive(got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%T changed on the way: %v", sent, err)
		}
	}
	if err := line.Receive(new(Ending)); !errors.Is(err, io.EOF) {
		t.Errorf("at the end it gave %v", err)
	}
}

func FuzzRequest(f *testing.F) {
	var whole bytes.Buffer
	NewLine(&whole).Send(Request{Options: tracer.Options{Command: []string{"a", "b"}}, Version: Version})
	tracertest.Fuzz(f, 3000, func(t *testing.T, text string) {
		var got Request
		if NewLine(bytes.NewBufferString(text)).Receive(&got) == nil && len(got.Command) > len(text) {
			t.Errorf("%d bytes made %d words", len(text), len(got.Command))
		}
	}, whole.String())
}
