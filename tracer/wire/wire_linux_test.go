package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var (
	ownPID = NewTask("pid", func(struct{}) int { return os.Getpid() })
	exit   = NewTask("exit", func(code int) bool { os.Exit(code); return false })
	hang   = NewStream("hang", func(_ struct{}, send func(bool) error) {
		_ = send(true)
		time.Sleep(time.Hour)
	})
)

// TestMain lets the test binary stand in for a helper.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		if conn, err := Open(os.Stdin); err == nil {
			Serve(conn)
		}
		return
	}
	os.Exit(m.Run())
}

func newHelper(t *testing.T, maxStarts int) *Client {
	helper := &Client{Name: "it", Start: Command(os.Args[0], "serve"), MaxStarts: maxStarts}
	t.Cleanup(helper.Close)
	return helper
}

func rawPair(t *testing.T) (*Conn, *os.File) {
	conn, theirs, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); CloseFiles(theirs) })
	return conn, theirs
}

func TestALongMessageKeepsItsTimesAndFiles(t *testing.T) {
	type message struct {
		At   time.Time
		Loss float64
		Text string
	}
	conn, theirs := rawPair(t)
	sender, _ := Open(theirs)
	defer sender.Close()
	out, in, _ := os.Pipe()
	sent := message{time.Unix(1e9, 123456789).UTC(), math.NaN(), strings.Repeat("\xff", 4<<20)}
	go func() { _, _ = sender.Send(sent, in), in.Close() }()

	var got message
	files, err := conn.ReceiveFiles(&got)
	if err != nil || len(files) != 1 || got.At != sent.At || !math.IsNaN(got.Loss) || got.Text != sent.Text {
		t.Fatalf("got %v, %v, %d bytes and %d files: %v", got.At, got.Loss, len(got.Text), len(files), err)
	}
	_, _ = files[0].WriteString("through")
	CloseFiles(files...)
	if text, _ := io.ReadAll(out); string(text) != "through" {
		t.Errorf("the pipe gave %q", text)
	}
}

func TestAMessageOverTheLimitIsNotRead(t *testing.T) {
	conn, theirs := rawPair(t)
	_, _ = theirs.Write(binary.BigEndian.AppendUint32(nil, maxBytes+1))
	if err := conn.Receive(new(string)); err != errTooLong {
		t.Errorf("got %v", err)
	}
}

func TestAHelperIsRestartedUpToALimit(t *testing.T) {
	helper := newHelper(t, 2)
	for code, want := range []string{"it exited early", "it crashed (exit status 1)", "it keeps ending"} {
		if _, err := exit.Call(t.Context(), helper, code); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAStuckTaskHoldsUpNoOtherAndCanBeGivenUp(t *testing.T) {
	helper := newHelper(t, 0)
	ctx, cancel := context.WithCancel(t.Context())
	var during int
	err := hang.Stream(ctx, helper, struct{}{}, func(bool) bool {
		during, _ = ownPID.Call(ctx, helper, struct{}{})
		cancel()
		return true
	})
	after, _ := ownPID.Call(t.Context(), helper, struct{}{})
	if !errors.Is(err, context.Canceled) || during == 0 || after != during {
		t.Errorf("%v, with the helper %d and then %d", err, during, after)
	}
}

func FuzzReceive(f *testing.F) {
	tracertest.Fuzz(f, 500, func(t *testing.T, text string) {
		var words []string
		if decode(strings.NewReader(text), &words) == nil && len(words) > len(text) {
			t.Errorf("%d bytes made %d words", len(text), len(words))
		}
	}, "\x00\x00\x00\x05\x82\x61a\x61b")
}
