package kineto

import (
	"errors"
	"strings"
	"testing"
	"testing/iotest"
)

const kernel = `{"ph":"X","cat":"kernel","name":"a\"\u00e9` + "\x01" + `","pid":0,"tid":"stream 7","ts":1719853884123456.789,"dur":1.5e1,` +
	`"args":{"grid":[1,{"]":"}"}],"correlation":9,"stream":7}}`

func TestEveryShapeOfFileGivesItsEvents(t *testing.T) {
	for name, text := range map[string]string{
		"an object":        `{"schemaVersion":1,"traceEvents":[` + kernel + `],"traceName":"x"}`,
		"a bare array":     "[\n" + kernel + "\n]",
		"a trailing comma": `{"traceEvents":[` + kernel + `,]}`,
	} {
		// A byte at a time puts the end of the buffer in every place.
		read, err := Read(iotest.OneByteReader(strings.NewReader(text)))
		if err != nil || read.Truncated || read.Activities.Len() != 1 {
			t.Fatalf("%s: %+v, %v", name, read, err)
		}
		a := read.Activities.At(0)
		// A float64 would lose the last digits.
		if read.BaseNS+a.Start != 1719853884123456789 || a.Duration() != 15000 || a.Stream != 7 || !strings.HasPrefix(read.Names[a.Name], `a"é`) {
			t.Errorf("%s: %+v, named %q", name, a, read.Names[a.Name])
		}
	}
}

func TestATraceThatIsCutAnywhereGivesWhatItHas(t *testing.T) {
	const start = `{"traceEvents":[` + kernel + ","
	for cut := range len(kernel) {
		read, err := Read(strings.NewReader(start + kernel[:cut]))
		if err != nil || !read.Truncated || read.Activities.Len() != 1 {
			t.Fatalf("cut after %q: %+v, %v", kernel[:cut], read, err)
		}
	}
}

func TestOtherFilesAreNoTrace(t *testing.T) {
	for _, text := range []string{
		"", "{}", "[]", "PAR1\x00", `{"traceEvents":[]}`, `{"traceEvents":[{"ph":"X","cat":"v8","name":"gc","ts":1,"dur":1}]}`,
		strings.Repeat("[", 1<<20),
	} {
		if _, err := Read(strings.NewReader(text)); !errors.Is(err, ErrNoTrace) {
			t.Errorf("%.40q gave %v", text, err)
		}
	}
}
