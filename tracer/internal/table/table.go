// Package table is all that the writer and the reader of a run know of one table. Package trace lists the
// tables, beside their row types. B is its batch of rows, which this package cannot name.
package table

import (
	"io"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
)

// Policy trades what a SIGKILL can lose against I/O, and I/O against inodes.
type Policy struct {
	// Every is the least time between publications of the open file. Once a recorder has
	// settled, it also waits until the oldest row that is not on disk is Within old.
	Every, Within time.Duration
	// GroupRows are encoded together.
	GroupRows int
	// A file is sealed at SealBytes or, if it has been written again and again, at OftenSealBytes.
	SealBytes, OftenSealBytes int
	// GivesWay makes it one of the first to stop, as a run nears its cap on size.
	GivesWay bool
}

// Key is whose a row is and when, which is all that a selection goes by.
type Key struct {
	Host string
	// PID and Rank are those of the process that trains. OfNode says that the row has none, as a card's sample does.
	PID    int32
	Rank   *int32
	OfNode bool
	// The row was not complete before Start and DurationNS. Start is zero if it has no time.
	Start      time.Time
	DurationNS int64
	// FirstStep and LastStep are its training steps, or both nil.
	FirstStep, LastStep *int64
	// OfCapture says that it comes from PyTorch's profiler.
	OfCapture bool
}

// Table describes one, and does what depends on its row type.
type Table[B any] struct {
	Name string
	Policy
	// Count gives how many of the table's rows a batch has.
	Count func(*B) int
	// Oldest gives the earliest time at which any of them was complete.
	Oldest func(*B) time.Time
	// Filter removes those that keep refuses, in place.
	Filter func(batch *B, keep func(Key) bool)
	// Append adds those of another batch.
	Append func(batch, more *B)
	// Read hands the rows in some of a file's groups to visit in batches, which it may keep.
	Read func(file *parquet.File, groups []parquet.RowGroup, visit func(B)) error
	// NewBuffer makes one whose files have this metadata.
	NewBuffer func(metadata map[string]string) Buffer[B]
}

// Buffer holds rows until they are encoded.
type Buffer[B any] interface {
	// Add takes the table's rows from one index of a batch up to another.
	Add(batch *B, from, to int)
	Len() int
	Clear()
	// Encode writes a Parquet file of earlier row groups, which are only copied, and then the buffer's rows.
	Encode(out io.Writer, earlier []parquet.RowGroup) error
}

// Of describes the table whose rows are in a field of the batch.
func Of[B, T any](name string, policy Policy, field func(*B) *[]T, key func(*T) Key) Table[B] {
	t := Table[B]{Name: name, Policy: policy}
	t.Count = func(batch *B) int { return len(*field(batch)) }
	t.Oldest = func(batch *B) (oldest time.Time) {
		rows := *field(batch)
		for i := range rows {
			k := key(&rows[i])
			if end := k.Start.Add(time.Duration(k.DurationNS)); i == 0 || end.Before(oldest) {
				oldest = end
			}
		}
		return oldest
	}
	t.Filter = func(batch *B, keep func(Key) bool) {
		rows := *field(batch)
		kept := rows[:0]
		for i := range rows {
			if keep(key(&rows[i])) {
				kept = append(kept, rows[i])
			}
		}
		*field(batch) = kept
	}
	t.Append = func(batch, more *B) { *field(batch) = append(*field(batch), *field(more)...) }
	t.Read = func(file *parquet.File, groups []parquet.RowGroup, visit func(B)) error {
		return Read[T](file, groups, func(rows []T) {
			var batch B
			*field(&batch) = rows
			visit(batch)
		})
	}
	t.NewBuffer = func(metadata map[string]string) Buffer[B] { return newBuffer(field, metadata) }
	return t
}

var codec = &zstd.Codec{Level: zstd.SpeedFastest}

func newBuffer[B, T any](field func(*B) *[]T, metadata map[string]string) Buffer[B] {
	options := []parquet.WriterOption{
		parquet.Compression(codec), parquet.PageBufferSize(64 << 10), parquet.WriteBufferSize(128 << 10),
	}
	for key, value := range metadata {
		options = append(options, parquet.KeyValueMetadata(key, value))
	}
	return &buffer[B, T]{field: field, options: options}
}

type buffer[B, T any] struct {
	field   func(*B) *[]T
	options []parquet.WriterOption
	rows    []T
	writer  *parquet.GenericWriter[T]
}

func (b *buffer[B, T]) Add(batch *B, from, to int) {
	b.rows = append(b.rows, (*b.field(batch))[from:to]...)
}
func (b *buffer[B, T]) Len() int { return len(b.rows) }

func (b *buffer[B, T]) Clear() {
	clear(b.rows)
	b.rows = b.rows[:0]
}

func (b *buffer[B, T]) Encode(out io.Writer, earlier []parquet.RowGroup) (err error) {
	defer func() {
		if err != nil {
			b.writer = nil // It stopped in the middle of a file.
		}
	}()
	// Hiding ReadFrom keeps copied columns in the write buffer; otherwise each
	// costs an allocation and a system call.
	out = struct{ io.Writer }{out}
	if b.writer == nil {
		b.writer = parquet.NewGenericWriter[T](out, b.options...)
	} else {
		b.writer.Reset(out)
	}
	for _, group := range earlier {
		if _, err := b.writer.WriteRowGroup(group); err != nil {
			return err
		}
	}
	if _, err := b.writer.Write(b.rows); err != nil {
		return err
	}
	return b.writer.Close()
}
