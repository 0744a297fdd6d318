package rundir

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// settled is a writer, on the test's clock, of a job that takes a step a second and has run for a while.
type settled struct {
	*Writer
	job          *training
	publications int
}

func newSettled(t testing.TB, ranks int, age time.Duration) *settled {
	s := &settled{Writer: idleWriter(t, t.TempDir()), job: newTraining(ranks, time.Second)}
	manifest := manifestOf("r")
	manifest.StartedAt, manifest.UpdatedAt = epoch.Add(-age), epoch
	s.SetManifest(manifest)
	s.flush(epoch, atOnce)
	for _, table := range s.tables {
		table.checkOwner = func() error { s.publications++; return nil }
	}
	return s
}

// second stores a step's rows, which come half a second after its end, and ticks twice.
func (s *settled) second() trace.Rows {
	rows := s.job.next(1)
	rows.Host = []trace.Host{{Origin: origin, Time: s.job.now(), IntervalNS: s.job.around(1e9)}}
	s.store(rows)
	for _, after := range []time.Duration{500 * time.Millisecond, time.Second} {
		before := s.published
		if s.tick(s.job.now().Add(after)); s.published != before {
			s.publications++
		}
	}
	return rows
}

func bytesWritten(t testing.TB) (n float64) {
	text, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip("this system does not count a process's writes")
	}
	_, count, _ := strings.Cut(string(text), "wchar:")
	_, err = fmt.Sscan(count, &n)
	must(t, err)
	return n
}

func TestASettledRecorderKeepsWhatASIGKILLMayNotLose(t *testing.T) {
	s := newSettled(t, 1, time.Hour)
	added := make([][]time.Time, len(tables))
	for range 200 {
		rows := s.second()
		for i, table := range s.tables {
			for range table.Count(&rows) {
				added[i] = append(added[i], table.Oldest(&rows))
			}
			limit := time.Minute
			if table.Name == "steps" {
				limit = 10 * time.Second
			}
			// The next tick is the first chance to do more.
			if unsaved := added[i][table.rows:]; len(unsaved) > 0 && s.job.now().Add(1500*time.Millisecond).Sub(unsaved[0]) > limit {
				t.Fatalf("at %v, a row of %s from %v is not on disk", s.job.now(), table.Name, unsaved[0])
			}
		}
	}
}

func TestASettledRecorderPublishesAThirdAsOften(t *testing.T) {
	if testing.Short() {
		t.Skip("its many rewrites are for `make test`")
	}
	young, old := newSettled(t, 1, 0), newSettled(t, 1, time.Hour)
	for range 600 {
		young.second()
		old.second()
	}
	if 3*old.publications > young.publications {
		t.Errorf("it published %d times, against %d when young", old.publications, young.publications)
	}
}

func TestAFileThatIsOftenRewrittenIsSealedSmallAndLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("its many rewrites are for `make test`")
	}
	s := newSettled(t, 8, time.Hour)
	var written trace.Rows
	for range 1000 {
		appendRows(&written, s.second())
	}
	s.flush(s.job.now(), atOnce)
	if read, _ := readRun(t, s.dir); canonical(t, read) != canonical(t, written) {
		t.Errorf("the %d rows read differ from the %d written", read.Len(), written.Len())
	}
	if bytes, files := sizeOf(t, s.dir, "steps"); files < 2 || files > 10 || bytes/int64(files) > 2*int64(tables[0].OftenSealBytes) {
		t.Errorf("steps has %d bytes in %d files", bytes, files)
	}
}

// BenchmarkDay writes a day of a job that takes a step a second, with real files on a simulated clock.
// A publication is one create, one fsync and one rename.
func BenchmarkDay(b *testing.B) {
	for _, ranks := range []int{1, 8} {
		b.Run(fmt.Sprint(ranks, " ranks"), func(b *testing.B) {
			young := newSettled(b, ranks, 0)
			for range 600 {
				young.second()
			}
			s, before := newSettled(b, ranks, time.Hour), bytesWritten(b)
			for range 24 * 3600 {
				s.second()
			}
			b.ReportMetric((bytesWritten(b)-before)/1e9, "GB-written")
			var kept int64
			var files int
			for _, table := range s.tables {
				kept, files = kept+table.size(), files+table.files
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(kept)/1e6, "MB-kept")
			b.ReportMetric(float64(files), "files")
			b.ReportMetric(float64(s.publications), "publications")
			b.ReportMetric(float64(s.publications)/float64(young.publications*144), "of-young-pace")
		})
	}
}
