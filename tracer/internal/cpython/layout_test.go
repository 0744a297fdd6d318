package cpython

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

var update = flag.Bool("update", false, "rewrite layouts.json from the installed Pythons' headers")

// pythons gives the path of each release's, such as "3.9", and of "3.14t", which has no GIL.
func pythons(t *testing.T) map[string]string {
	if os.Getenv("GPUPROF_TEST_PYTHONS") == "" {
		tracertest.Skip(t, "GPUPROF_TEST_PYTHONS is not set; run `make test`")
	}
	found := map[string]string{}
	for _, prefix := range filepath.SplitList(os.Getenv("GPUPROF_TEST_PYTHONS")) {
		python := filepath.Join(prefix, "bin/python")
		found[ask(t, python, "sysconfig.get_config_var('LDVERSION')")] = python
	}
	for minor := oldestMinor; minor <= newestMinor; minor++ {
		if found[fmt.Sprint("3.", minor)] == "" {
			t.Fatalf("there is no Python 3.%d among %v", minor, found)
		}
	}
	return found
}

func ask(t *testing.T, python, expression string) string {
	return strings.TrimSpace(string(mustRun(t, python, "-c", "import sysconfig; print("+expression+")")))
}

func mustRun(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return output
}

func TestLayoutsAreThoseOfTheHeaders(t *testing.T) {
	all, installed := map[int]layout{}, pythons(t)
	for minor := oldestMinor; minor <= newestMinor; minor++ {
		program := filepath.Join(t.TempDir(), "layout")
		mustRun(t, "gcc", "-o", program, "testdata/layout.c", "-I", ask(t, installed[fmt.Sprint("3.", minor)], "sysconfig.get_path('include')"))
		var l layout
		if err := json.Unmarshal(mustRun(t, program), &l); err != nil {
			t.Fatal(err)
		}
		all[minor] = l
	}
	text, _ := json.MarshalIndent(all, "", " ")
	text = append(text, '\n')
	if *update {
		if err := os.WriteFile("layouts.json", text, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != string(layoutsJSON) {
		t.Errorf("the headers give:\n%s", text)
	}
}
