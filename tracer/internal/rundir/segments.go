package rundir

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// leastRewrites keeps a table that grows fast from making a file at each publication.
const leastRewrites = 8

// segments is one recorder's files in one table. Parquet cannot be appended to,
// so the open segment is republished whole under the same name until it is
// large enough to seal. Its full row groups are copied, not encoded again.
type segments struct {
	table.Table[trace.Rows]
	dir, recorder string
	saved         *atomic.Int64 // rows on disk, of all tables
	checkOwner    func() error

	segment     int
	frozen      []parquet.RowGroup // the open segment's full row groups, encoded
	frozenBytes int
	tail        table.Buffer[trace.Rows]
	unpublished int64     // rows of the open segment that are not on disk
	oldest      time.Time // of those rows
	published   time.Time
	rewrites    int // of the open segment
	lost        int64
	// files and rows are on disk. A file that the disk refused counts if a later one is there.
	files int
	rows  int64
	// sealedBytes and openBytes are on disk.
	sealedBytes, openBytes int64
}

func (t *segments) add(rows *trace.Rows) error {
	var failure error
	if oldest := t.Oldest(rows); t.Count(rows) > 0 && (t.unpublished == 0 || oldest.Before(t.oldest)) {
		// A clock that has been set back puts rows in the future.
		t.oldest = slices.MinFunc([]time.Time{oldest, time.Now()}, time.Time.Compare)
	}
	for from, end := 0, t.Count(rows); from < end; {
		n := min(end-from, t.GroupRows-t.tail.Len())
		t.tail.Add(rows, from, from+n)
		t.unpublished += int64(n)
		from += n
		if t.tail.Len() == t.GroupRows {
			if err := t.freeze(); err != nil {
				failure = err
			}
		}
	}
	return failure
}

func (t *segments) freeze() error {
	err := t.encodeTail()
	if err == nil && t.frozenBytes < t.SealBytes {
		return nil
	}
	if err == nil {
		err = t.write()
	}
	// A sealed segment that the disk refused is dropped, so that memory stays bounded.
	t.lost += t.unpublished
	t.seal()
	return err
}

func (t *segments) seal() {
	t.tail.Clear()
	t.sealedBytes, t.openBytes = t.sealedBytes+t.openBytes, 0
	t.segment, t.frozen, t.frozenBytes, t.unpublished, t.rewrites = t.segment+1, nil, 0, 0, 0
}

func (t *segments) encodeTail() error {
	var out bytes.Buffer
	err := t.tail.Encode(&out, nil)
	t.tail.Clear()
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

// pace is how soon rows are to reach the disk.
type pace int

const (
	// thriftily waits as long as the format's guarantees allow.
	thriftily pace = iota
	// eagerly is for a run's first minutes, when somebody is likely to be looking.
	eagerly
	atOnce
)

// flush publishes the open segment if it is due. Even a table with no rows
// gets a file, so that queries on it do not fail.
func (t *segments) flush(now time.Time, pace pace) error {
	isDue := pace == atOnce || now.Sub(t.published) >= t.Every && (pace == eagerly || now.Sub(t.oldest) >= t.Within)
	if t.files > 0 && t.unpublished == 0 || !isDue {
		return nil
	}
	t.published = now
	if err := t.write(); err != nil {
		return err
	}
	// Each publication writes the whole file, so a day's bytes grow with the size at which it is sealed.
	if t.rewrites++; t.rewrites >= leastRewrites && t.openBytes >= int64(t.OftenSealBytes) {
		t.seal()
	}
	return nil
}

func (t *segments) write() error {
	if err := t.checkOwner(); err != nil {
		return err
	}
	if err := os.Mkdir(t.dir, 0o777); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := publish(t.path(t.segment), t.recorder, func(file io.Writer) error { return t.tail.Encode(file, t.frozen) }); err != nil {
		return err
	}
	if info, err := os.Stat(t.path(t.segment)); err == nil {
		t.openBytes = info.Size()
	}
	slog.Debug("file written", "path", t.path(t.segment), "new_rows", t.unpublished)
	t.saved.Add(t.unpublished)
	t.files, t.rows, t.unpublished = t.segment+1, t.rows+t.unpublished, 0
	return nil
}

func (t *segments) path(segment int) string {
	return filepath.Join(t.dir, layout.Segment(t.recorder, segment))
}

func (t *segments) size() int64 { return t.sealedBytes + max(t.openBytes, int64(t.frozenBytes)) }

func (t *segments) remove() {
	for segment := range t.segment + 1 {
		_ = os.Remove(t.path(segment))
	}
	_ = os.Remove(t.dir)
}
