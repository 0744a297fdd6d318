package summary

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A feed is the file through which a recorder keeps the live views up to date.
//
// It is a snapshot of the recorder's summary, followed by entries with the rows since. A recorder appends to
// it once a second, and now and then replaces it. The new file repeats the last entries, so that a reader
// who has kept up never needs another snapshot. Like a snapshot, it is a cache for one build and no part of the format.

const (
	// A file is replaced when it has grown by leastGrowth, and by as much as it took to write.
	leastGrowth = 4 << 20
	// Up to repeatedBytes of the last chunks are repeated, and at least leastRepeated of them.
	repeatedBytes, leastRepeated = 256 << 10, 3
	// maxFeedBytes is far more than a recorder writes.
	maxFeedBytes = 1 << 28

	headerBytes, lengthBytes = 16, 4
)

// ErrFeedLost means that the reader must start again from a snapshot.
var ErrFeedLost = errors.New("the feed went on without its reader")

// FeedEntry has rows, or a manifest with no hardware in it.
type FeedEntry struct {
	Number   uint64
	Rows     trace.Rows
	Manifest *trace.Manifest
}

// FeedWriter makes a feed's bytes. Its zero value takes no rows until the first call of Next.
type FeedWriter struct {
	last           uint64
	pending        []byte
	recent         [][]byte
	written, grown int
}

// Add takes rows that the summary has taken too.
func (w *FeedWriter) Add(rows trace.Rows) {
	if w.last == 0 {
		return
	}
	// Most spans are phases, which a step's row has already.
	rows.Spans = slices.DeleteFunc(slices.Clone(rows.Spans), func(s trace.Span) bool {
		isPhase := s.Kind == trace.PhaseSpan || s.Kind == trace.DevicePhaseSpan
		return s.Kind == trace.FrameworkSampleSpan || isPhase && s.GPUUse == (trace.GPUUse{})
	})
	w.add(FeedEntry{Rows: rows})
}

func (w *FeedWriter) add(e FeedEntry) {
	w.last++
	e.Number = w.last
	at := len(w.pending)
	w.pending = appendSnapshot(append(w.pending, make([]byte, lengthBytes)...), &e)
	binary.LittleEndian.PutUint32(w.pending[at:], uint32(len(w.pending)-at-lengthBytes))
}

// Next gives bytes to append to the file or, if whole is true, to replace it with. afresh asks for the latter.
func (w *FeedWriter) Next(m trace.Manifest, afresh bool, appendSummary func([]byte) []byte) (data []byte, whole bool) {
	m.Hardware = trace.Hardware{}
	w.add(FeedEntry{Manifest: &m})
	data, w.pending = slices.Clone(w.pending), w.pending[:0]
	w.recent, w.grown = append(w.recent, data), w.grown+len(data)
	size := lo.SumBy(w.recent, func(chunk []byte) int { return len(chunk) })
	for size > repeatedBytes && len(w.recent) > leastRepeated {
		size, w.recent = size-len(w.recent[0]), slices.Delete(w.recent, 0, 1)
	}
	if !afresh && w.written > 0 && w.grown < max(leastGrowth, w.written) {
		return data, false
	}
	data = appendSummary(make([]byte, headerBytes, headerBytes+w.written+size))
	binary.LittleEndian.PutUint64(data, w.last)
	binary.LittleEndian.PutUint64(data[8:], uint64(len(data)-headerBytes))
	for _, chunk := range w.recent {
		data = append(data, chunk...)
	}
	w.written, w.grown = len(data), 0
	return data, true
}

// FeedReader remembers how far it has read. Its zero value has read nothing.
type FeedReader struct {
	// covers is the last entry that the file's snapshot includes, and so tells one file from the next.
	covers, last uint64
	offset       int64
}

// Join starts from the file's snapshot. Entries up to the number covered are in that too.
func (r *FeedReader) Join(file io.ReaderAt) (summary []byte, covered uint64, entries []FeedEntry, err error) {
	covered, length, err := readHeader(file)
	if err != nil {
		return nil, 0, nil, err
	}
	if summary, err = io.ReadAll(io.NewSectionReader(file, headerBytes, length)); err != nil {
		return nil, 0, nil, err
	}
	*r = FeedReader{covers: covered, offset: headerBytes + length}
	entries, err = r.read(file)
	return summary, covered, entries, err
}

// Read gives the entries that are new.
func (r *FeedReader) Read(file io.ReaderAt) ([]FeedEntry, error) {
	covers, length, err := readHeader(file)
	if err != nil {
		return nil, err
	}
	if covers != r.covers {
		r.covers, r.offset = covers, headerBytes+length
	}
	return r.read(file)
}

func readHeader(file io.ReaderAt) (covers uint64, length int64, _ error) {
	var header [headerBytes]byte
	if _, err := file.ReadAt(header[:], 0); err != nil {
		return 0, 0, err
	}
	return binary.LittleEndian.Uint64(header[:]), int64(min(binary.LittleEndian.Uint64(header[8:]), maxFeedBytes)), nil
}

// read stops at an entry that is not all there yet.
func (r *FeedReader) read(file io.ReaderAt) (entries []FeedEntry, _ error) {
	data, err := io.ReadAll(io.NewSectionReader(file, r.offset, maxFeedBytes))
	for err == nil && len(data) >= lengthBytes {
		end := lengthBytes + int64(binary.LittleEndian.Uint32(data))
		var e FeedEntry
		if end > int64(len(data)) || decodeSnapshot(data[lengthBytes:end], &e) != nil {
			break
		}
		if r.last > 0 && e.Number > r.last+1 {
			return entries, ErrFeedLost
		}
		data, r.offset = data[end:], r.offset+end
		if e.Number > r.last {
			entries, r.last = append(entries, e), e.Number
		}
	}
	return entries, err
}
