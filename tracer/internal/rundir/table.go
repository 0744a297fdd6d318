package rundir

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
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

	segment     int
	frozen      []byte // the open segment's full row groups, as a Parquet file
	tail        []T
	unpublished int64 // rows of the open segment that are not on disk
	exists      bool  // whether any file has been published
	published   time.Time
	lost        int64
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
	data, err := t.encode()
	clear(t.tail)
	t.tail = t.tail[:0]
	if err == nil && len(data) < t.sealBytes {
		t.frozen = data
		return nil
	}
	if err == nil {
		err = t.write(data)
	}
	// A sealed segment that the disk refused is dropped, so that memory stays bounded.
	t.lost += t.unpublished
	t.segment, t.frozen, t.unpublished = t.segment+1, nil, 0
	return err
}

// flush publishes the open segment if it is due. Even a table with no rows
// gets a file, so that queries on it do not fail.
func (t *table[T]) flush(now time.Time, force bool) error {
	if t.exists && t.unpublished == 0 || !force && now.Sub(t.published) < t.every {
		return nil
	}
	t.published = now
	data, err := t.encode()
	if err != nil {
		return err
	}
	return t.write(data)
}

func (t *table[T]) write(data []byte) error {
	if err := mkdir(t.dir); err != nil {
		return err
	}
	if err := publish(t.path(t.segment), t.recorder, data); err != nil {
		return err
	}
	t.exists, t.unpublished = true, 0
	return nil
}

func (t *table[T]) path(segment int) string {
	return filepath.Join(t.dir, layout.Segment(t.recorder, segment))
}

func (t *table[T]) encode() ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, len(t.frozen)+16<<10))
	writer := parquet.NewGenericWriter[T](out,
		parquet.Compression(codec),
		parquet.WriteBufferSize(0),
		parquet.PageBufferSize(64<<10),
		parquet.KeyValueMetadata("gpuprof.format_version", strconv.Itoa(trace.FormatVersion)))
	if t.frozen != nil {
		file, err := parquet.OpenFile(bytes.NewReader(t.frozen), int64(len(t.frozen)))
		if err != nil {
			return nil, err
		}
		for _, group := range file.RowGroups() {
			if _, err := writer.WriteRowGroup(group); err != nil {
				return nil, err
			}
		}
	}
	if _, err := writer.Write(t.tail); err != nil {
		return nil, err
	}
	err := writer.Close()
	return out.Bytes(), err
}

// unwritten counts the rows dropped for good and those still waiting for the disk.
func (t *table[T]) unwritten() (lost, waiting int64) { return t.lost, t.unpublished }

func (t *table[T]) remove() {
	for segment := range t.segment + 1 {
		_ = os.Remove(t.path(segment))
	}
	_ = os.Remove(t.dir)
}
