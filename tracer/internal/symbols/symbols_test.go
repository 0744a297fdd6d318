package symbols

import (
	"bytes"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"pgregory.net/rapid"
)

func function(t *testing.T, code string) Function {
	bytes, err := hex.DecodeString(strings.ReplaceAll(code, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return Function{Offset: 100, Code: bytes}
}

func TestEntry(t *testing.T) {
	for name, c := range map[string]struct {
		code string
		want Point
	}{
		"push":                            {"55 5d c3", Point{100, false, false}},
		"endbr64, push":                   {"f30f1efa 55 5d c3", Point{104, false, false}},
		"compare and branch":              {"813d3e4b3b0500ba1c32 7401 90 c3", Point{110, false, false}},
		"a move changes a register":       {"4889f8 55 5d c3", Point{100, true, false}},
		"a subtraction moves the stack":   {"4883ec08 e800000000 c3", Point{100, true, false}},
		"a loop comes back to the branch": {"85ff 7404 ffcf ebfa c3", Point{100, true, false}},
		"no code":                         {"", Point{100, true, false}},
	} {
		if got := function(t, c.code).Entry(); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestPastEntry(t *testing.T) {
	for name, c := range map[string]struct {
		code      string
		offset    uint64
		stackUsed uint16
	}{
		"a move, then a jump":            {"4889f8 e900100000", 103, 0},
		"room on the stack, then a call": {"4883ec28 31ff e800100000 c3", 106, 0x28},
		"the stack is realigned":         {"4883e4f0 e800100000 c3", 0, 0},
		"a system call may take long":    {"31c0 0f05 7400 c3", 0, 0},
		"a loop comes back":              {"4883ec08 e800100000 ebf9", 0, 0},
		"no branch at all":               {"31c0 c3", 0, 0},
	} {
		got, stackUsed, found := function(t, c.code).PastEntry()
		if found != (c.offset != 0) || found && (got != Point{Offset: c.offset} || stackUsed != c.stackUsed) {
			t.Errorf("%s: got %+v, %d, %v", name, got, stackUsed, found)
		}
	}
}

func TestExits(t *testing.T) {
	for name, c := range map[string]struct {
		code string
		want []Point
	}{
		"two returns":                    {"55 7402 5d c3 5d c3", []Point{{104, true, false}, {106, true, false}}},
		"a return's byte in an operand":  {"b8c3c3c3c3 c3", []Point{{105, true, false}}},
		"a tail jump":                    {"55 5d e900100000", []Point{{102, false, false}}},
		"a jump to cold code is no exit": {"55 7402 5d c3 e900100000", []Point{{104, true, false}}},
		"a stack protector":              {"55 64482b042528000000 7502 5d c3 e800100000", []Point{{110, false, true}}},
		"a way round the protector":      {"740b 64482b042528000000 7502 5d c3 e800100000", []Point{{114, true, false}}},
		"a branch that is no protector":  {"55 85ff 7502 5d c3 e800100000", []Point{{106, true, false}}},
		"a cut instruction":              {"c3 b8c3", nil},
		"a vector instruction":           {"c5f877 c3", nil},
		"a branch into an instruction":   {"7401 b8c3c3c3c3 c3", nil},
		"no return":                      {"55 ebfe", nil},
	} {
		if got, err := function(t, c.code).Exits(); !slices.Equal(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

// A wrong exit would corrupt the job, so binutils has to agree on real code.
func TestExitsOfTheAutogradEngineAreObjdumps(t *testing.T) {
	for _, variable := range []string{"GPUPROF_TEST_TORCH", "GPUPROF_TEST_OLDEST_TORCH"} {
		paths, _ := filepath.Glob(filepath.Join(os.Getenv(variable), "lib/libtorch_cpu.so"))
		if len(paths) == 0 {
			tracertest.Skip(t, "%s has no libtorch; run `make test`", variable)
		}
		library, err := os.Open(paths[0])
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = library.Close() })
		file, err := Open(library)
		if err != nil {
			t.Fatal(err)
		}
		found, err := file.Exported(func(name []byte) (string, bool) {
			return string(name), bytes.HasPrefix(name, []byte("_ZN5torch8autograd6Engine7executeE"))
		})
		if err != nil || len(found) != 1 {
			t.Fatalf("found %d engines, %v", len(found), err)
		}
		for name, functions := range found {
			listing, err := exec.Command("objdump", "--file-offsets", "--no-show-raw-insn", "--disassemble="+name, paths[0]).Output()
			head := regexp.MustCompile(`(?m)^([0-9a-f]+) <.*File Offset: 0x([0-9a-f]+)`).FindSubmatch(listing)
			if err != nil || head == nil {
				t.Fatalf("objdump: %v", err)
			}
			var want []Point
			for _, check := range regexp.MustCompile(`%fs:0x28,.*\n +([0-9a-f]+):\tjne.*\n(.*\t(mov|lea|pop).*\n)*.*\tret`).FindAllSubmatch(listing, -1) {
				want = append(want, Point{Offset: fromHex(check[1]) - fromHex(head[1]) + fromHex(head[2]), InFrame: true})
			}
			if got, err := functions[0].Exits(); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s: got %v, %v; want %v", variable, got, err, want)
			}
		}
	}
}

func fromHex(digits []byte) uint64 {
	n, _ := strconv.ParseUint(string(digits), 16, 64)
	return n
}

func TestNamesAreFoundAcrossChunks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at := chunkBytes + rapid.IntRange(-40, 10).Draw(t, "at")
		table := make([]byte, chunkBytes+100)
		copy(table[at:], "wanted_name\x00wanted_name.cold\x00")
		if got, err := searchNames(bytes.NewReader(table), "wanted"); err != nil || len(got) != 1 || !got[uint32(at)] {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestDamagedFilesGiveErrorsOrCodeFromTheFile(t *testing.T) {
	whole, err := os.ReadFile(filepath.Join(tracertest.CUDA(t, false), "libcuda.so.1"))
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		data := slices.Clone(whole)
		for range rapid.IntRange(1, 40).Draw(t, "changes") {
			// The headers and tables are at the two ends.
			data[(len(data)+rapid.IntRange(-2500, 2500).Draw(t, "at"))%len(data)] = rapid.Byte().Draw(t, "byte")
		}
		file, err := Open(bytes.NewReader(data))
		if err != nil {
			return
		}
		exported, _ := file.Exported(func([]byte) (string, bool) { return "", true })
		local, _ := file.Local("launch")
		for _, f := range append(exported[""], local...) {
			_, _ = f.Exits()
			if entry := f.Entry().Offset; len(f.Code) > 0 && (entry < f.Offset || !bytes.Equal(f.Code[entry-f.Offset:], data[entry:f.Offset+uint64(len(f.Code))])) {
				t.Errorf("the entry at %d is not in the function at %d", entry, f.Offset)
			}
		}
	})
}
