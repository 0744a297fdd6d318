// Package protocol is what a launcher and its recorder say to each other.
//
// The launcher sends a Request and later an Ending. The recorder gives a Reply to each, and
// others at any time. It may hold capabilities, and must not trust what it is sent.
package protocol

import (
	"io"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// The hidden commands that gpuprof's own processes run.
const (
	RecorderCommand = "recorder"
	SamplerCommand  = "gpu-sampler"
	StacksCommand   = "stack-sampler"
	HelperCommand   = "helper"
	ReporterCommand = "reporter"
)

// Helpers are those that give up every capability before they do anything.
var Helpers = []string{HelperCommand, ReporterCommand, StacksCommand}

// Line carries messages. Any goroutine may send, and one may receive.
type Line struct {
	sending sync.Mutex
	encoder *cbor.Encoder
	decoder *cbor.Decoder
}

// NewLine uses CBOR, since gob turns a pointer to zero into nil, and JSON changes a path that is not UTF-8.
func NewLine(connection io.ReadWriter) *Line {
	const maxWords = 1 << 22 // More than exec takes.
	decoding, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: maxWords}.DecMode()
	return &Line{encoder: cbor.NewEncoder(connection), decoder: decoding.NewDecoder(connection)}
}

// Send has no error: an end that has gone shows in Receive.
func (l *Line) Send(message any) {
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.encoder.Encode(message)
}

// Receive gives io.EOF once the other end has gone.
func (l *Line) Receive(message any) error { return l.decoder.Decode(message) }
