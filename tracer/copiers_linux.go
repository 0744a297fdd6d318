package tracer

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

// Jobs often begin by saving their code, and the run directory is often among it. These
// programs fail if a file changes or vanishes while they read a tree.
var copiers = []string{"tar", "bsdtar", "cpio", "zip", "7z", "7za", "cp", "scp", "rsync", "rclone", "find", "du", "git"}

// nextCopier is how long a script may take to start another.
const nextCopier = 2 * time.Second

func (r *Recorder) noteCopier(c tree.Change) {
	switch {
	case c.Kind == tree.Mapped && slices.Contains(copiers, filepath.Base(c.Path)):
		r.copiers[c.PID] = true
		r.holdForCopiers()
	case c.Kind == tree.Exited:
		delete(r.copiers, c.PID)
	}
}

// holdForCopiers keeps the files still for them, unless there are steps to lose.
func (r *Recorder) holdForCopiers() {
	if len(r.job.Trainers) > 0 {
		r.writer.Hold(0)
	} else if len(r.copiers) > 0 {
		r.writer.Hold(nextCopier)
	}
}
