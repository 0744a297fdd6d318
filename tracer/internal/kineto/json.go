package kineto

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

// Traces run to gigabytes and are not always JSON: names hold raw control characters, numbers may be
// `inf` or missing, and times have more digits than a float. So they are read by this lenient scanner.

// scanner walks over JSON. Whatever runs past the end of data leaves it exhausted.
type scanner struct {
	data []byte
	at   int
	// malformed stops it at something that is not JSON.
	malformed bool
}

func (s *scanner) exhausted() bool { return s.at >= len(s.data) }

// peek passes white space and commas, and gives the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	data := s.data
	for at := s.at; at < len(data); at++ {
		if c := data[at]; c > ' ' && c != ',' {
			s.at = at
			return c
		}
	}
	s.at = len(data)
	return 0
}

// quoted reads the string that starts here, and leaves its escapes as they are.
func (s *scanner) quoted() []byte {
	data, start := s.data, s.at+1
	for from := start; ; {
		n := bytes.IndexByte(data[from:], '"')
		if n < 0 {
			s.at = len(data)
			return nil
		}
		end, escapes := from+n, 0
		for data[end-escapes-1] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			s.at = end + 1
			return data[start:end]
		}
		from = end + 1
	}
}

// key reads an object's next key and its colon. It is false past the closing brace, or where it cannot go on.
func (s *scanner) key() ([]byte, bool) {
	switch s.peek() {
	case '"':
		key := s.quoted()
		if s.peek() == ':' {
			s.at++
			return key, true
		}
	case '}':
		s.at++
		return nil, false
	}
	s.malformed = !s.exhausted()
	return nil, false
}

// value reads any value. It gives a string without its quotes.
func (s *scanner) value() []byte {
	data, at := s.data, s.at
	for at < len(data) && data[at] <= ' ' {
		at++
	}
	s.at = at
	start := at
	switch {
	case at == len(data):
		return nil
	case data[at] == '"':
		return s.quoted()
	case data[at] == '{' || data[at] == '[':
		s.skipNested()
		return data[start:s.at]
	}
	for at < len(data) && !endsScalar[data[at]] {
		at++
	}
	s.at = at
	return data[start:at]
}

var endsScalar = [256]bool{',': true, '}': true, ']': true, ' ': true, '\n': true, '\r': true, '\t': true}

func (s *scanner) skipNested() {
	for depth := 0; !s.exhausted(); {
		switch s.data[s.at] {
		case '"':
			s.quoted()
			continue
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		s.at++
		if depth == 0 {
			return
		}
	}
}

// unescape gives a string's text.
func unescape(raw []byte) string {
	text := string(raw)
	if bytes.IndexByte(raw, '\\') >= 0 {
		quoted := `"` + strings.Map(func(r rune) rune { return max(r, ' ') }, text) + `"`
		_ = json.Unmarshal([]byte(quoted), &text) // One that is still not JSON stays as it was written.
	}
	return strings.ToValidUTF8(text, "?")
}

// integer is 0 for anything but a whole number.
func integer(raw []byte) int64 {
	n, err := strconv.ParseInt(string(raw), 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// maxMicroseconds is the year 2096. Sums of two such times still fit in nanoseconds.
const maxMicroseconds = 4e15

// nanoseconds reads microseconds, exactly.
func nanoseconds(raw []byte) (_ int64, ok bool) {
	var whole, fraction int64
	at := 0
	for ; at < len(raw) && raw[at]-'0' < 10 && whole < maxMicroseconds; at++ {
		whole = 10*whole + int64(raw[at]-'0')
	}
	if at < len(raw) && raw[at] == '.' {
		at++
		for weight := int64(100); at < len(raw) && raw[at]-'0' < 10; at++ {
			fraction += weight * int64(raw[at]-'0')
			weight /= 10
		}
	}
	if at == len(raw) {
		return 1000*whole + fraction, at > 0 && whole < maxMicroseconds
	}
	us, err := strconv.ParseFloat(string(raw), 64)
	return int64(1000 * us), err == nil && us >= 0 && us < maxMicroseconds
}
