package symbols

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func wantPointsInside(t *testing.T, f Function) {
	points, _ := f.Exits()
	past, _, found := f.PastEntry()
	if points = append(points, f.Entry()); found {
		points = append(points, past)
	}
	for _, p := range points {
		if p.Offset < f.Offset || p.Offset-f.Offset >= uint64(max(len(f.Code), 1)) {
			t.Errorf("%+v is outside %+v", p, f)
		}
	}
}

func FuzzCode(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, code string) { wantPointsInside(t, Function{Offset: 100, Code: []byte(code)}) },
		"\xf3\x0f\x1e\xfa\x55\x48\x83\xec\x08\x85\xff\x74\x05\xe8\x00\x00\x00\x00\x48\x83\xc4\x08\x5d\xc3")
}

// smallLibrary is mostly headers and tables, so that a mutation is likely to hit one.
func smallLibrary(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), "libnccl.so.2")
	gcc := exec.Command("gcc", "-O2", "-shared", "-fPIC", "-o", path, "-x", "c", "-")
	gcc.Stdin = strings.NewReader(`void *malloc(unsigned long);
		int ncclCommInitRank(void **comm) { return !(*comm = malloc(1)); }
		int ncclAllReduce(void *comm) { return !comm; }`)
	if output, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	library, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return library
}

func FuzzELF(f *testing.F) {
	tracertest.Fuzz(f, 3000, func(t *testing.T, data string) {
		file, err := Open(strings.NewReader(data))
		if err != nil {
			return
		}
		exported, _ := file.Exported(func([]byte) (string, bool) { return "", true })
		for _, function := range exported[""] {
			wantPointsInside(t, function)
		}
		if local, _ := file.Local("ncclAllR"); len(local) > 0 {
			_, _ = file.CallersNear(local[0], local[0])
		}
	}, string(smallLibrary(f)))
}

func TestHeadersThatClaimTooMuchAreRefused(t *testing.T) {
	library := smallLibrary(t)
	const sectionSizeAndCount = 58
	for name, claim := range map[string]string{"4 GiB of sections": "\xff\xff\xfe\xff", "a count kept elsewhere": "\x40\x00\x00\x00"} {
		copy(library[sectionSizeAndCount:], claim)
		if _, err := Open(strings.NewReader(string(library))); err == nil || !strings.Contains(err.Error(), "too large") {
			t.Errorf("%s: %v", name, err)
		}
	}
}
