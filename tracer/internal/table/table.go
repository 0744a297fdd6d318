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

// Table describes one.
type Table[B any] struct {
	Name string
	Policy
	Rows[B]
	// Oldest gives the earliest time at which any of a batch's rows of the table was complete.
	Oldest func(*B) time.Time
}

// Rows does what depends on a table's row type.
type Rows[B any] interface {
	// Count gives how many of the table's rows a batch has.
	Count(*B) int
	// Read hands the rows in some of a file's groups to visit in batches, which it may keep.
	Read(file *parquet.File, groups []parquet.RowGroup, visit func(B)) error
	// NewBuffer makes one whose files have this metadata.
	NewBuffer(metadata map[string]string) Buffer[B]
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

// Of describes the table whose rows are in a field of the batch. timeOf is at or before the end of what a row tells of.
func Of[B, T any](name string, policy Policy, field func(*B) *[]T, timeOf func(*T) time.Time) Table[B] {
	oldest := func(batch *B) (oldest time.Time) {
		for i := range *field(batch) {
			if at := timeOf(&(*field(batch))[i]); i == 0 || at.Before(oldest) {
				oldest = at
			}
		}
		return oldest
	}
	return Table[B]{name, policy, rowsOf[B, T](field), oldest}
}

var registered any

// Register is for package trace, which would otherwise have to export its list.
func Register[B any](tables ...Table[B]) []Table[B] {
	registered = tables
	return tables
}

// All gives what was registered.
func All[B any]() []Table[B] { return registered.([]Table[B]) }

type rowsOf[B, T any] func(*B) *[]T

func (field rowsOf[B, T]) Count(batch *B) int { return len(*field(batch)) }

func (field rowsOf[B, T]) Read(file *parquet.File, groups []parquet.RowGroup, visit func(B)) error {
	return read(file, groups, func(rows []T) {
		var batch B
		*field(&batch) = rows
		visit(batch)
	})
}

var codec = &zstd.Codec{Level: zstd.SpeedFastest}

func (field rowsOf[B, T]) NewBuffer(metadata map[string]string) Buffer[B] {
	options := []parquet.WriterOption{
		parquet.Compression(codec), parquet.PageBufferSize(64 << 10), parquet.WriteBufferSize(128 << 10),
	}
	for key, value := range metadata {
		options = append(options, parquet.KeyValueMetadata(key, value))
	}
	return &buffer[B, T]{field: field, options: options}
}

type buffer[B, T any] struct {
	field   rowsOf[B, T]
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
