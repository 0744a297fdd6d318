package rundir

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// fill gives every field of a row any value, so a new column is tested unasked.
func fill(t *rapid.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.UnixMicro(rapid.Int64Range(0, 4e15).Draw(t, "time")).UTC()))
			return
		}
		for i := range v.NumField() {
			fill(t, v.Field(i))
		}
	case reflect.Pointer:
		if rapid.Bool().Draw(t, "measured") {
			v.Set(reflect.New(v.Type().Elem()))
			fill(t, v.Elem())
		}
	case reflect.Slice:
		for i := range rapid.IntRange(0, 4).Draw(t, "length") {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(t, v.Index(i))
		}
	case reflect.String:
		v.SetString(rapid.SampledFrom([]string{"", "a", "train", "nœud", strings.Repeat("long", 40)}).Draw(t, "string"))
	case reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "bool"))
	case reflect.Float64:
		v.SetFloat(rapid.Float64().Draw(t, "float"))
	case reflect.Int32:
		v.SetInt(int64(rapid.Int32().Draw(t, "int32")))
	default:
		v.SetInt(rapid.Int64().Draw(t, "int64"))
	}
}

// canonical treats an empty list and a nil one alike, as Parquet does.
func canonical(t failer, rows trace.Rows) string {
	text, err := json.Marshal(rows)
	must(t, err)
	return strings.ReplaceAll(string(text), "[]", "null")
}

// idleWriter has no goroutine, so that its tables run on the test's clock.
func idleWriter(t failer, dir string) *Writer {
	w := newWriter(dir, manifestOf("r"), func(line string) { t.Fatal(line) })
	w.publishManifest(false)
	return w
}

func TestRowsComeBackAsWritten(t *testing.T) {
	usePolicy(t, table.Policy{})
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		must(t, err)
		for i, p := 0, (table.Policy{GroupRows: rapid.IntRange(2, 9).Draw(t, "groupRows"), SealBytes: rapid.IntRange(1, 20<<10).Draw(t, "sealBytes")}); i < len(tables); i++ {
			tables[i].Policy = p
		}
		w := idleWriter(t, dir)
		var written trace.Rows
		for left := rapid.IntRange(1, 6).Draw(t, "batches"); left > 0; left-- {
			var rows trace.Rows
			fill(t, reflect.ValueOf(&rows).Elem())
			w.store(rows)
			appendRows(&written, rows)
			if left > 1 && rapid.IntRange(0, 3).Draw(t, "flush") < 3 {
				continue
			}
			w.flush(time.Now(), atOnce)
			if read, _ := readRun(t, dir); canonical(t, read) != canonical(t, written) {
				t.Fatalf("wrote %s\nread  %s", canonical(t, written), canonical(t, read))
			}
		}
	})
}

func TestLargeRowGroupsComeBackAsWritten(t *testing.T) {
	dir := t.TempDir()
	w, written := idleWriter(t, dir), newTraining(8, time.Second).next(700)
	w.store(written)
	w.flush(time.Now(), atOnce)
	if read, _ := readRun(t, dir); !reflect.DeepEqual(read, written) {
		t.Errorf("the %d rows read differ from the %d written", read.Len(), written.Len())
	}
}

func TestOpenSegmentIsPublishedWhenDue(t *testing.T) {
	dir := t.TempDir()
	w := idleWriter(t, dir)
	must(t, w.tables[0].flush(epoch, atOnce))
	w.store(newTraining(1, time.Second).next(5))
	for _, c := range []struct {
		after time.Duration
		steps int
	}{{tables[0].Every - 1, 0}, {tables[0].Every, 5}} {
		must(t, w.tables[0].flush(epoch.Add(c.after), eagerly))
		if read, _ := readRun(t, dir); len(read.Steps) != c.steps {
			t.Errorf("after %v: %d steps on disk, want %d", c.after, len(read.Steps), c.steps)
		}
	}
}

func sizeOf(t failer, dir, table string) (bytes int64, files int) {
	paths, _ := filepath.Glob(filepath.Join(dir, table, "*.parquet"))
	for _, path := range paths {
		info, err := os.Stat(path)
		must(t, err)
		bytes += info.Size()
	}
	return bytes, len(paths)
}

// perDay scales what a directory holds after some time to a day.
func perDay(t failer, dir string, elapsed time.Duration) (megabytes float64) {
	for _, table := range tables {
		if bytes, _ := sizeOf(t, dir, table.Name); bytes > 8<<10 { // Less is the footer of an empty table.
			megabytes += float64(bytes) * 24 / elapsed.Hours() / 1e6
		}
	}
	return megabytes
}

func TestADayFitsItsAllowance(t *testing.T) {
	const ranks, seconds = 8, 1024
	dir := t.TempDir()
	w := idleWriter(t, dir)
	w.store(newTraining(ranks, time.Second).next(seconds))
	w.flush(time.Now(), atOnce)
	if megabytes := perDay(t, dir, seconds*time.Second); megabytes/ranks > 50 {
		t.Errorf("a day takes %.0f MB a rank", megabytes/ranks)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWriter writes a second of an 8-rank job in each iteration. Segments
// are republished as they grow, so run it for long enough that they seal.
func BenchmarkWriter(b *testing.B) {
	for _, period := range []time.Duration{time.Second, 100 * time.Millisecond, 4 * time.Millisecond} {
		b.Run(period.String(), func(b *testing.B) {
			dir, job := b.TempDir(), newTraining(8, period)
			w := idleWriter(b, dir)
			var spent time.Duration
			var rowCount int
			for b.Loop() {
				rows := job.next(int(time.Second / period))
				rowCount += rows.Len()
				before := cpuTime()
				w.store(rows)
				for _, table := range w.tables {
					must(b, table.flush(job.now(), eagerly))
				}
				spent += cpuTime() - before
			}
			w.flush(time.Now(), atOnce)
			elapsed := job.now().Sub(epoch)
			megabytes := perDay(b, dir, elapsed)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*spent.Seconds()/elapsed.Seconds(), "%core")
			b.ReportMetric(float64(spent)/float64(rowCount), "cpu-ns/row")
			b.ReportMetric(megabytes*1e6*elapsed.Hours()/24/float64(rowCount), "bytes/row")
			b.ReportMetric(megabytes/8, "MB/rank/day")
		})
	}
}
