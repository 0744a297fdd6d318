package rundir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func quietWriter(t *testing.T, dir, recorder string) *Writer {
	return NewWriter(dir, manifestOf(recorder), func(line string) { t.Error(line) })
}

func published(dir string) func() bool {
	return func() bool {
		_, err := trace.Open(dir)
		return err == nil
	}
}

func TestTwoRecordersShareADirectory(t *testing.T) {
	dir, job := t.TempDir(), newTraining(1, time.Second)
	a, b := quietWriter(t, dir, "a"), quietWriter(t, dir, "b")
	a.Add(job.next(3))
	b.Add(job.next(4))
	final := manifestOf("a")
	final.Losses = map[string]int64{"events_lost": 2}
	a.SetManifest(final)
	a.Close(time.Minute)
	a.WriteReport([]byte("report\n"))
	b.Close(time.Minute)

	rows, manifests := readRun(t, dir)
	if len(rows.Steps) != 7 || len(manifests) != 2 || !manifests[0].Closed || !manifests[1].Closed || manifests[0].Losses["events_lost"] != 2 {
		t.Errorf("%d steps, manifests %+v", len(rows.Steps), manifests)
	}
	want := []string{"manifest-a.json", "manifest-b.json", "report.txt"}
	for _, table := range tables {
		want = append(want, table.Name, table.Name+"/a-000000.parquet", table.Name+"/b-000000.parquet")
	}
	if got := tree(t, dir); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("the directory holds %q", got)
	}
}

func TestRowsReachTheDiskBeforeClose(t *testing.T) {
	usePolicy(t, table.Policy{GroupRows: 100, SealBytes: 1 << 20})
	dir := t.TempDir()
	w := quietWriter(t, dir, "r")
	defer w.Close(time.Minute)
	eventually(t, "the run has a manifest", published(dir))
	w.Add(newTraining(1, time.Second).next(3))
	eventually(t, "the steps are on disk", func() bool {
		rows, manifests := readRun(t, dir)
		return len(rows.Steps) == 3 && !manifests[0].Closed
	})
}

func TestReaderSeesWholeFilesAndNoRowTwice(t *testing.T) {
	const steps = 600
	usePolicy(t, table.Policy{GroupRows: 16, SealBytes: 16 << 10})
	dir, done := t.TempDir(), make(chan struct{})
	w := idleWriter(t, dir)
	go func() {
		defer close(done)
		job := newTraining(1, time.Second)
		for range steps / 5 {
			w.store(trace.Rows{Steps: job.next(5).Steps})
			w.flush(time.Now(), atOnce)
		}
	}()
	defer func() { <-done }()
	for seen, finished := 0, false; !finished; {
		select {
		case <-done:
			finished = true
		default:
		}
		rows, _ := readRun(t, dir)
		for i, s := range rows.Steps {
			if i > 0 && s.Step <= rows.Steps[i-1].Step {
				t.Fatalf("step %d follows step %d", s.Step, rows.Steps[i-1].Step)
			}
		}
		if len(rows.Steps) < seen || finished && len(rows.Steps) != steps {
			t.Fatalf("%d steps, after %d", len(rows.Steps), seen)
		}
		seen = len(rows.Steps)
	}
	if _, files := sizeOf(t, dir, "steps"); files < 3 {
		t.Errorf("only %d segments", files)
	}
}

// smallDisk mounts an empty file system of 1 MiB.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		tracertest.Skip(t, "cannot mount a tmpfs: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func fillDisk(t *testing.T, dir string) (free func()) {
	ballast := filepath.Join(dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 2<<20), 0o666); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	return func() { must(t, os.Remove(ballast)) }
}

func TestFullDiskWarnsOnceAndCountsTheLoss(t *testing.T) {
	usePolicy(t, table.Policy{GroupRows: 512, SealBytes: 64 << 10})
	dir, warnings := smallDisk(t), make(chan string, 100)
	w := NewWriter(dir, manifestOf("r"), func(line string) { warnings <- line })
	written := newTraining(8, time.Second).next(600)
	w.Add(written)
	manifest := w.Close(time.Minute)

	if len(warnings) != 1 || !strings.Contains(<-warnings, "no space left on device") {
		t.Error("want one warning that quotes the system's error")
	}
	read, _ := readRun(t, dir)
	if lost := manifest.Losses["rows_not_written"]; lost == 0 || read.Len() == 0 || int(lost)+read.Len() != written.Len() {
		t.Errorf("%d rows read and %d counted as lost, of %d", read.Len(), lost, written.Len())
	}
	if len(manifest.Unmeasured) != 1 || manifest.Unmeasured[0].Why != "no space left on device" {
		t.Errorf("unmeasured: %+v", manifest.Unmeasured)
	}
	if slices.ContainsFunc(tree(t, dir), func(path string) bool { return strings.HasSuffix(path, ".tmp") }) {
		t.Error("a temporary file was left")
	}
}

func TestNothingIsLostIfSpaceComesBack(t *testing.T) {
	dir, warnings := smallDisk(t), make(chan string, 100)
	free := fillDisk(t, dir)
	w := NewWriter(dir, manifestOf("r"), func(line string) { warnings <- line })
	written := newTraining(1, time.Second).next(10)
	w.Add(written)
	eventually(t, "the writer warns", func() bool { return len(warnings) > 0 })
	free()
	w.Close(time.Minute)
	read, manifests := readRun(t, dir)
	if m := manifests[0]; read.Len() != written.Len() || !m.Closed || m.Losses["rows_not_written"] != 0 || len(m.Unmeasured) != 0 {
		t.Errorf("%d of %d rows, manifest %+v", read.Len(), written.Len(), m)
	}
}

func TestStalledFileSystemCostsRowsAndNoTime(t *testing.T) {
	dir, warnings := t.TempDir(), make(chan string, 100)
	// Opening a pipe blocks until it has a reader.
	pipe := filepath.Join(dir, ".manifest-r.json.r.tmp")
	must(t, syscall.Mkfifo(pipe, 0o666))
	w := NewWriter(dir, manifestOf("r"), func(line string) { warnings <- line })
	for range queueBatches + 7 {
		w.Add(trace.Rows{Steps: make([]trace.Step, 1)})
	}
	manifest := w.Close(10 * time.Millisecond)
	if manifest.Closed || manifest.Losses["rows_not_written"] != queueBatches+7 || len(warnings) != 1 {
		t.Errorf("%d warnings, manifest %+v", len(warnings), manifest)
	}
	_, err := os.ReadFile(pipe)
	must(t, err)
	<-w.done
}
