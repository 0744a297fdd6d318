package kineto

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/readahead"
)

const (
	bufferBytes = 1 << 20
	// maxValueBytes is for one event, or one piece of metadata.
	maxValueBytes = 64 << 20
	maxHostBytes  = 255
	// maxMalformedAtStart ends the search for events in a file that is something else.
	maxMalformedAtStart = 100
)

// ErrNoTrace is for a file that has none of PyTorch's events.
var ErrNoTrace = errors.New("it is not a trace from torch.profiler")

// Read reads a trace, plain or gzipped. One that is cut short or damaged is no error, if it has any events.
func Read(file io.Reader) (*Trace, error) {
	plain := bufio.NewReader(file)
	r := &reader{
		Trace: &Trace{Cards: map[int16]string{}, Collectives: []Collective{{}}}, in: plain,
		names: map[string]Name{}, collectives: map[Collective]uint32{}, threads: map[string]*Thread{},
	}
	r.name(nil) // The first is empty.
	magic, err := plain.Peek(2)
	if err != nil && err != io.EOF {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		if r.in, err = gzip.NewReader(plain); err != nil {
			return nil, ErrNoTrace
		}
	}
	// Reading and unzipping then take another core.
	ahead := readahead.NewReader(r.in)
	defer func() { _ = ahead.Close() }()
	r.in, r.data = ahead, make([]byte, 0, bufferBytes)
	r.Truncated = !r.readFile()
	if len(r.Threads) == 0 && r.Activities.Len() == 0 {
		return nil, ErrNoTrace
	}
	return r.Trace, nil
}

// reader fills a trace.
type reader struct {
	*Trace
	scanner
	in    io.Reader
	ended bool

	names       map[string]Name
	collectives map[Collective]uint32
	threads     map[string]*Thread
	threadKey   []byte
	// isQuery is by name.
	isQuery []bool
}

// whole runs scan, and again with more of the file if it ran out. It is false if there is no more.
func (r *reader) whole(scan func()) bool {
	for {
		start := r.at
		r.malformed = false
		scan()
		if !r.exhausted() {
			return true
		}
		r.at = start
		if !r.refill() {
			return false
		}
	}
}

func (r *reader) refill() bool {
	rest := r.data[r.at:]
	if r.ended || len(rest) >= maxValueBytes {
		return false
	}
	buffer := r.data[:cap(r.data)]
	if len(rest) > len(buffer)/2 {
		buffer = make([]byte, 2*len(buffer))
	}
	kept := copy(buffer, rest)
	n, err := io.ReadFull(r.in, buffer[kept:])
	r.data, r.at = buffer[:kept+n], 0
	if err != nil {
		// With a byte to spare, a value that ends the file does not seem cut short.
		r.data, r.ended = append(r.data, ' '), true
	}
	return true
}

// next is peek, over the whole file.
func (r *reader) next() byte {
	for r.peek() == 0 && r.refill() {
		continue
	}
	return r.peek()
}

// readFile is true if it reached the end of the events.
func (r *reader) readFile() (sawAll bool) {
	const byteOrderMark = "\xef\xbb\xbf"
	if r.next() != 0 && bytes.HasPrefix(r.data[r.at:], []byte(byteOrderMark)) {
		r.at += len(byteOrderMark)
	}
	switch r.next() {
	case '[': // A PyTorch that was built without Kineto writes only the events.
		return r.readEvents()
	case '{':
		r.at++
	default:
		return false
	}
	for {
		var key, value []byte
		var found bool
		if !r.whole(func() { key, found = r.key() }) || !found {
			return sawAll
		}
		name := string(key)
		if name == "traceEvents" && r.next() == '[' {
			sawAll = r.readEvents()
		} else if r.whole(func() { value = r.value() }) {
			r.takeMetadata(name, value)
		} else {
			return sawAll
		}
	}
}

func (r *reader) readEvents() (sawAll bool) {
	var e rawEvent
	scan := func() { e.scan(&r.scanner) }
	r.at++
	for {
		switch r.next() {
		case 0:
			return false
		case ']':
			r.at++
			return true
		case '{':
			if !r.whole(scan) {
				return false
			}
			if !r.malformed {
				r.add(&e)
				continue
			}
		}
		r.Malformed++
		if len(r.Threads) == 0 && r.Malformed > maxMalformedAtStart || !r.findEvent() {
			return false
		}
	}
}

var eventStart = regexp.MustCompile(`\{\s{0,32}"(?:ph|name)"`)

// findEvent moves to the start of the next event, after one that was malformed.
func (r *reader) findEvent() bool {
	const overlap = 64
	for range maxValueBytes / bufferBytes {
		if found := eventStart.FindIndex(r.data[r.at:]); found != nil {
			r.at += found[0]
			return true
		}
		r.at = max(r.at, len(r.data)-overlap)
		if !r.refill() {
			break
		}
	}
	return false
}

// takeMetadata ignores what it cannot read, since none of it is needed.
func (r *reader) takeMetadata(key string, value []byte) {
	switch key {
	case "baseTimeNanoseconds":
		r.BaseNS = min(max(integer(value), 0), 1000*maxMicroseconds)
	case "host_name":
		r.Host = unescape(value[:min(len(value), maxHostBytes)])
	case "gpuprof_uses_card":
		r.UsesCard = new(string(value) == "true")
	case "distributedInfo":
		var info struct {
			Rank      *int32
			WorldSize *int32 `json:"world_size"`
		}
		if json.Unmarshal(value, &info) == nil && info.Rank != nil && *info.Rank >= 0 {
			r.Rank, r.WorldSize = info.Rank, info.WorldSize
		}
	case "deviceProperties":
		var devices []struct {
			ID   int16
			Name string
		}
		_ = json.Unmarshal(value, &devices)
		for _, device := range devices {
			r.Cards[device.ID] = device.Name
		}
	}
}
