package main

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const root = "../../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestThePagesAreCurrent(t *testing.T) {
	pages, err := generate(root)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range pages {
		if text != read(t, "docs/"+name) {
			t.Errorf("docs/%s is out of date; run make docs", name)
		}
	}
}

func TestEveryTableHasASection(t *testing.T) {
	sections := map[string]section{}
	addSections(sections, "format.md", read(t, "docs/format.md"))
	for table := range reflect.TypeFor[trace.Rows]().Fields() {
		title, row := strings.ToLower(table.Name), "tracer/"+table.Type.Elem().String()
		if sections[row].title != title {
			t.Errorf("docs/format.md needs the heading %s, with <!-- parquet %s --> beneath it", title, row)
		}
	}
}

// The promises come from real output, so they also have the keys of maps, which no struct declares.
func TestEveryPromisedNameIsInTheManual(t *testing.T) {
	manual := read(t, "docs/format.md") + read(t, "docs/json.md")
	promises := read(t, "cmd/gpuprof/testdata/promises/format.txt") + read(t, "cmd/gpuprof/testdata/promises/json.txt")
	for promise := range strings.Lines(promises) {
		// That command is itself the list of the figures' names.
		if strings.HasPrefix(promise, "check --list ") {
			continue
		}
		name := strings.TrimSpace(promise[strings.LastIndex(promise, ".")+1:])
		if !strings.Contains(manual, "`"+name+"`") && !strings.Contains(manual, "."+name+"`") {
			t.Errorf("the manual lacks %s", promise)
		}
	}
}

func TestAFieldNeedsADescription(t *testing.T) {
	for _, c := range []struct{ fields, wanted string }{
		{"// A is one.\nA *int `json:\"a\"`", "`a`? | One.\n"},
		{"// A is nil without B.\nA []int `json:\"a\"`\nB bool `json:\"b\"`", "`a` is null without `b`.\n"},
		{"// These are two.\nA int `json:\"a\"`\nB int `json:\"b\"`", "`a`, `b` | Two.\n"},
		{"A int `json:\"a\"`", "p.T.A needs"},
		{"// A is one.\nA int", "p.T.A needs"},
		{"// A is one.\nA int `json:\"a\"`\nB int `json:\"b\"`", "p.T.B needs"},
		{"// These are one.\nA int `json:\"a\"`\n\nB int `json:\"b\"`", "p.T.B needs"},
	} {
		dir := t.TempDir()
		for path, text := range map[string]string{
			"p/p.go":         "package p\ntype T struct {\n" + c.fields + "\n}",
			"docs/format.md": "",
			"docs/json.md":   "# T\n<!-- json p.T -->\n",
		} {
			_ = os.Mkdir(filepath.Join(dir, filepath.Dir(path)), 0o755)
			if err := os.WriteFile(filepath.Join(dir, path), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		pages, err := generate(dir)
		got := pages["json.md"]
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.wanted) {
			t.Errorf("%s\ngave %s", c.fields, got)
		}
	}
}
