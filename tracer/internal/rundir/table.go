package rundir

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
)

var codec = &zstd.Codec{Level: zstd.SpeedFastest}

// policy trades what a SIGKILL can lose against I/O, and I/O against inodes.
type policy struct {
	every     time.Duration // between publications of the open segment
	groupRows int
	sealBytes int
}

// table is one recorder's files in one table. Parquet cannot be appended to,
// so the open segment is republished whole under the same name until it is
// large enough to seal. Its full row groups are copied, not encoded again.
type table[T any] struct {
	policy
	dir, recorder string
	simulated     bool
	saved         *atomic.Int64 // rows on disk, of all tables
	checkOwner    func() error

	segment     int
	frozen      []parquet.RowGroup // the open segment's full row groups, encoded
	frozenBytes int
	tail        []T
	unpublished int64 // rows of the open segment that are not on disk
	published   time.Time
	lost        int64
	// files and rows are on disk. A file that the disk refused counts if a later one is there.
	files int
	rows  int64
	// sealedBytes and openBytes are on disk.
	sealedBytes, openBytes int64
	writer                 *parquet.GenericWriter[T]
}

func (t *table[T]) add(rows []T) error {
	var failure error
	for len(rows) > 0 {
		n := min(len(rows), t.groupRows-len(t.tail))
		t.tail = append(t.tail, rows[:n]...)
		t.unpublished += int64(n)
		rows = rows[n:]
		if len(t.tail) == t.groupRows {
			if err := t.freeze(); err != nil {
				failure = err
			}
		}
	}
	return failure
}

func (t *table[T]) freeze() error {
	err := t.encodeTail()
	if err == nil && t.frozenBytes < t.sealBytes {
		return nil
	}
	if err == nil {
		err = t.write()
	}
	// A sealed segment that the disk refused is dropped, so that memory stays bounded.
	t.lost += t.unpublished
	t.sealedBytes, t.openBytes = t.sealedBytes+t.openBytes, 0
	t.segment, t.frozen, t.frozenBytes, t.unpublished = t.segment+1, nil, 0, 0
	return err
}

func (t *table[T]) encodeTail() error {
	var out bytes.Buffer
	err := t.encode(&out, nil)
	clear(t.tail)
	t.tail = t.tail[:0]
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(bytes.NewReader(bytes.Clone(out.Bytes())), int64(out.Len()))
	if err != nil {
		return err
	}
	t.frozen, t.frozenBytes = append(t.frozen, file.RowGroups()...), t.frozenBytes+out.Len()
	return nil
}

// flush publishes the open segment if it is due. Even a table with no rows
// gets a file, so that queries on it do not fail.
func (t *table[T]) flush(now time.Time, force bool) error {
	if t.files > 0 && t.unpublished == 0 || !force && now.Sub(t.published) < t.every {
		return nil
	}
	t.published = now
	return t.write()
}

func (t *table[T]) write() error {
	if err := t.checkOwner(); err != nil {
		return err
	}
	if err := mkdir(t.dir); err != nil {
		return err
	}
	if err := publish(t.path(t.segment), t.recorder, func(file io.Writer) error { return t.encode(file, t.frozen) }); err != nil {
		return err
	}
	if info, err := os.Stat(t.path(t.segment)); err == nil {
		t.openBytes = info.Size()
	}
	t.saved.Add(t.unpublished)
	t.files, t.rows, t.unpublished = t.segment+1, t.rows+t.unpublished, 0
	return nil
}

func (t *table[T]) path(segment int) string {
	return filepath.Join(t.dir, layout.Segment(t.recorder, segment))
}

// encode writes a Parquet file of groups and then the tail.
func (t *table[T]) encode(out io.Writer, groups []parquet.RowGroup) (err error) {
	defer func() {
		if err != nil {
			t.writer = nil // It stopped in the middle of a file.
		}
	}()
	// Hiding ReadFrom keeps copied columns in the write buffer; otherwise each
	// costs an allocation and a system call.
	out = struct{ io.Writer }{out}
	if t.writer == nil {
		t.writer = parquet.NewGenericWriter[T](out,
			parquet.Compression(codec),
			parquet.PageBufferSize(64<<10),
			parquet.WriteBufferSize(128<<10),
			parquet.KeyValueMetadata(layout.VersionKey, strconv.Itoa(trace.FormatVersion)))
	} else {
		t.writer.Reset(out)
	}
	if t.simulated {
		t.writer.SetKeyValueMetadata(layout.SimulatedKey, "true")
	}
	for _, group := range groups {
		if _, err := t.writer.WriteRowGroup(group); err != nil {
			return err
		}
	}
	if _, err := t.writer.Write(t.tail); err != nil {
		return err
	}
	return t.writer.Close()
}

func (t *table[T]) size() int64 { return t.sealedBytes + max(t.openBytes, int64(t.frozenBytes)) }

// unwritten counts the rows dropped for good and those still waiting for the disk.
func (t *table[T]) unwritten() (lost, waiting int64) { return t.lost, t.unpublished }

func (t *table[T]) describe() trace.Table {
	return trace.Table{Name: filepath.Base(t.dir), Files: t.files, Rows: t.rows}
}

func (t *table[T]) remove() {
	for segment := range t.segment + 1 {
		_ = os.Remove(t.path(segment))
	}
	_ = os.Remove(t.dir)
}
