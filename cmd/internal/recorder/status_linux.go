package recorder

import (
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// statusEvery is Prometheus's usual interval.
const firstStatusAfter, statusEvery = 2 * time.Second, 15 * time.Second

func statusOf(summary *report.Summary, request protocol.Request) (status protocol.Status) {
	status.Own, status.Text, status.Metrics = summary.Status(request.Tasks != 1)
	return status
}

// feedWithStatus sends one from the recorder's loop, which is where the summary may be read.
func feedWithStatus(
	summary *report.Summary, request protocol.Request, reply func(protocol.Reply),
) func(trace.Manifest, bool) ([]byte, bool) {
	began := time.Now()
	next := began.Add(firstStatusAfter)
	return func(m trace.Manifest, afresh bool) ([]byte, bool) {
		if now := time.Now(); now.After(next) {
			next = now.Add(min(now.Sub(began), statusEvery))
			summary.AddManifest(m)
			reply(protocol.Reply{Status: new(statusOf(summary, request))})
		}
		return summary.Feed(m, afresh)
	}
}
