package rundir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const queueChunks = 4

// Feeder gives what to append to the live views' file or, if whole is true, to replace it with. afresh asks for the latter.
type Feeder func(m trace.Manifest, afresh bool) (data []byte, whole bool)

type chunk struct {
	data  []byte
	whole bool
	// written, if set, is all that the chunk has. It gets a value once those before it are on disk.
	written chan<- struct{}
}

// Feed queues the feeder's next bytes. A failure is no loss to the run, and only makes the next ones a whole file.
func (w *Writer) Feed(feeder Feeder) {
	if feeder == nil {
		return
	}
	var next chunk
	next.data, next.whole = feeder(*w.manifest.Load(), w.feedBroken.Swap(false))
	select {
	case w.chunks <- next:
	default:
		w.feedBroken.Store(true)
	}
}

func (w *Writer) feedPath() string { return filepath.Join(w.dir, layout.Feed(w.recorder)) }

// writeChunk closes the file each time, which is what makes NFS send what is new in it.
func (w *Writer) writeChunk(c chunk) {
	switch {
	case c.written != nil:
		c.written <- struct{}{}
		return
	case w.isHeld() || !c.whole && w.feedBroken.Load():
		w.feedBroken.Store(true)
		return
	}
	var err error
	if c.whole {
		err = w.publish(layout.Feed(w.recorder), c.data)
	} else if file, notOpened := os.OpenFile(w.feedPath(), os.O_WRONLY|os.O_APPEND, 0); notOpened != nil {
		err = notOpened
	} else {
		_, err = file.Write(c.data)
		err = errors.Join(err, file.Close())
	}
	// On a full disk, the tables have more need of the room.
	if err != nil {
		_ = os.Remove(w.feedPath())
		w.feedBroken.Store(true)
	}
}
