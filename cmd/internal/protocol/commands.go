// Package protocol is what a launcher and its recorder say to each other.
//
// The launcher sends a Request and later an Ending. The recorder gives a Reply to each, and
// others at any time. It may hold capabilities, and must not trust what it is sent.
package protocol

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
