package guest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// pythonFiles maps a place in the guest to each file that a Python needs to start with -S.
func pythonFiles(t *testing.T) map[string]string {
	for _, prefix := range filepath.SplitList(os.Getenv("GPUPROF_TEST_PYTHONS")) {
		if filepath.Base(prefix) != "python-3.12" {
			continue
		}
		stripped := filepath.Join(t.TempDir(), "python")
		mustRun(t, "strip", "-o", stripped, filepath.Join(prefix, "bin/python"))
		files := map[string]string{"python/bin/python": stripped}
		for _, name := range []string{"os.py", "encodings/__init__.py", "encodings/aliases.py", "encodings/utf_8.py"} {
			files["python/lib/python3.12/"+name] = filepath.Join(prefix, "lib/python3.12", name)
		}
		return files
	}
	t.Fatal("Python 3.12 is not installed; run `make test-systems`")
	return nil
}

const (
	underYama = "echo 1 >/proc/sys/kernel/yama/ptrace_scope\n"
	naps      = "PYTHONHOME=/python /python/bin/python -S /naps.py 14"
)

func (g guest) yama(t *testing.T) {
	files := g.run(t, underYama+`
		mkdir -p /etc && echo trainer:x:4242:4242::/:/bin/sh >/etc/passwd
		chmod 755 / && chmod 777 . && chmod 1777 /tmp
		su trainer -c 'env `+naps+` & sleep 4; gpuprof stacks --pid $! 2>refusal || true' &
		su trainer -c 'gpuprof run -o run -- env `+naps+` & for _ in $(seq 20); do sleep 1; ! gpuprof stacks run >asked || ! grep -q naps.py:9 asked || break; done; wait' 2>report.txt
		wait`)
	for name, phrase := range map[string]string{
		"report.txt": "nap, naps.py:9",
		"asked":      "is in `nap` at naps.py:9",
		"refusal":    "ptrace_scope is 1, so only an ancestor may read its memory",
	} {
		if text := files.read(t, name); !strings.Contains(text, phrase) {
			t.Errorf("%s lacks %q:\n%s", name, phrase, text)
		}
	}
}
