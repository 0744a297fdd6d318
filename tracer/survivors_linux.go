package tracer

import (
	"fmt"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// findSurvivors notes the processes that go on after a launched job's recording, if the training may be
// among them. Helpers often outlast a job that has trained, by a moment, and are no loss.
func (r *Recorder) findSurvivors() {
	if r.opts.Attach {
		return
	}
	for pid := range r.members {
		if (!r.trained || r.trainers[pid]) && tree.Alive(pid) {
			r.survivors++
		}
	}
}

func (r *Recorder) describeSurvivors(m *trace.Manifest) {
	if r.survivors > 0 {
		lack(m, "what the job did afterwards", fmt.Sprintf("recording ended with %d of its processes still running", r.survivors),
			"have the command wait for its children, or use `gpuprof attach`")
	}
}
