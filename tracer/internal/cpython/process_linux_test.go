package cpython

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// parked is a Python that has said that it is ready.
type parked struct {
	*Process
	pid int
	// own has its threads' stacks by its own account.
	own map[int32]trace.Frames
}

func onEachPython(t *testing.T, test func(t *testing.T, version, python string)) {
	for version, python := range pythons(t) {
		t.Run(version, func(t *testing.T) { test(t, version, python) })
	}
}

func park(t *testing.T, python, how string) (p parked) {
	command := exec.Command(python, "testdata/parked.py", how)
	stdout, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	line, _ := bufio.NewReader(stdout).ReadBytes('\n')
	if err := json.Unmarshal(line, &p.own); err != nil {
		t.Fatalf("%q: %v", line, err)
	}
	p.pid = command.Process.Pid
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", p.pid))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = memory.Close() })
	process, _ := procfs.NewProc(p.pid)
	mappings, _ := process.ProcMaps()
	for _, m := range mappings {
		image, _ := os.ReadFile(m.Pathname)
		if b, err := ReadBinary(bytes.NewReader(image)); err == nil && m.Perms.Execute {
			if p.Process, err = Open(memory, b, uint64(m.StartAddr), uint64(m.Offset)); err != nil {
				t.Fatal(err)
			}
			return p
		}
	}
	t.Fatal("no file that it maps has the interpreter")
	return p
}

func (p parked) awaitThreads(n int) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid)); len(tasks) <= n {
			return
		}
	}
}

func (p parked) threads(t *testing.T) []Thread {
	threads, err := p.AllThreads(int32(p.pid))
	if err != nil || len(threads) == 0 || threads[0].ID != int32(p.pid) {
		t.Fatalf("threads are %+v, %v; want %d first", threads, err, p.pid)
	}
	return threads
}

func TestStacksAreThoseThatPythonAndPySpySee(t *testing.T) {
	onEachPython(t, func(t *testing.T, version, python string) {
		p := park(t, python, "park")
		p.awaitThreads(len(p.own)) // The one that reported must end.
		got := map[int32]trace.Frames{}
		for _, thread := range p.threads(t) {
			stack, err := p.Read(thread, nil, 0)
			if _, isParked := p.own[thread.ID]; isParked && (err != nil || stack.HoldsGIL || stack.Collecting) {
				t.Errorf("a sleeping thread gives %+v, %v", stack, err)
			}
			got[thread.ID] = stack.Frames
		}
		for id, want := range p.own {
			if !slices.Equal(got[id], want) || len(want) < 3 {
				t.Errorf("thread %d has\n%v\nwant\n%v", id, got[id], want)
			}
		}
		// py-spy reads no build without the GIL.
		if strings.HasSuffix(version, "t") {
			return
		}
		var theirs []struct {
			Frames []struct {
				Name string
				Line int
			}
			ID int `json:"os_thread_id"`
		}
		pySpy := filepath.Join(os.Getenv("GPUPROF_TEST_RIVALS"), "bin/py-spy")
		if err := json.Unmarshal(mustRun(t, pySpy, "dump", "--json", "--pid", strconv.Itoa(p.pid)), &theirs); err != nil || len(theirs) < 2 {
			t.Fatal(theirs, err)
		}
		for _, thread := range theirs {
			ours := got[int32(thread.ID)]
			// From 3.12 it gives the last argument's line for a call that spans several, so the caller's is compared.
			top, caller := thread.Frames[0], thread.Frames[1]
			if n := len(ours); n < 2 || ours[n-1].Function != top.Name || ours[n-2].Function != caller.Name || ours[n-2].Line != caller.Line {
				t.Errorf("py-spy has thread %d in %+v, and this in %v", thread.ID, top, ours)
			}
		}
	})
}

func TestTheGILAndTheCollectorAreSeen(t *testing.T) {
	onEachPython(t, func(t *testing.T, _, python string) {
		p := park(t, python, "collect")
		for deadline := time.Now().Add(3 * time.Minute); ; {
			stack, err := p.Read(p.threads(t)[0], nil, 0)
			if err == nil && stack.HoldsGIL && stack.Collecting && stack.Frames[len(stack.Frames)-1].Function == "__del__" {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("%+v, %v", stack, err)
			}
		}
	})
}

// Calls here last tens of nanoseconds, so no read is of one instant. What passes must still be a stack that the code can have.
func TestAStackThatChangesIsSeldomMisread(t *testing.T) {
	const reads = 3000
	possible := map[string]bool{}
	for _, path := range []string{"left inner <genexpr>", "right inner <genexpr>", "right <listcomp> inner <genexpr>"} {
		for names := strings.Fields("<module> churn " + path); len(names) > 1; names = names[:len(names)-1] {
			possible[strings.Join(names, " ")] = true
		}
	}
	onEachPython(t, func(t *testing.T, _, python string) {
		p := park(t, python, "churn")
		main, torn, wrong := p.threads(t)[0], 0, map[string]int{}
		misread := 0
		for i := range reads {
			stack, err := p.Read(main, nil, int64(i)*1e7)
			var names []string
			for _, f := range stack.Frames {
				names = append(names, f.Function)
			}
			// The sampler drops a stack whose root has changed.
			if path := strings.Join(names, " "); errors.Is(err, ErrTorn) || !strings.HasPrefix(path, "<module>") {
				torn++
			} else if !possible[path] {
				wrong[path]++
				misread++
			}
		}
		t.Logf("of %d, %d were torn, and these wrong: %v", reads, torn, wrong)
		if torn > reads*9/10 || misread > reads/20 {
			t.Fail()
		}
	})
}

func TestAGeneratorThatHasJustYieldedIsNotTakenForAWholeStack(t *testing.T) {
	onEachPython(t, func(t *testing.T, _, python string) {
		p := park(t, python, "generate")
		main := p.threads(t)[0]
		for i, whole := 0, 0; whole < 2000; i++ {
			stack, err := p.Read(main, nil, int64(i)*1e7)
			switch {
			case i == 1e6:
				t.Fatalf("only %d of %d reads were in the generator", whole, i)
			case err != nil || len(stack.Frames) == 0:
			case stack.Frames[0].Function == "relay":
				t.Fatalf("a stack starts in the generator: %v", stack.Frames)
			case stack.Frames[len(stack.Frames)-1].Function == "relay":
				whole++
			}
		}
	})
}

func TestLinesAreThoseThatPythonGives(t *testing.T) {
	onEachPython(t, func(t *testing.T, version, python string) {
		minor, _ := strconv.Atoi(strings.Trim(version[2:], "t"))
		checked := 0
		for text := range bytes.Lines(mustRun(t, python, "-W", "ignore", "testdata/parked.py", "tell_lines")) {
			var code struct {
				Table  []uint8
				First  int
				Starts [][2]int
			}
			if err := json.Unmarshal(text, &code); err != nil {
				t.Fatal(err)
			}
			for _, start := range code.Starts {
				checked++
				if line, found := lineOf(minor, code.Table, code.First, start[0]); !found || line != start[1] {
					t.Fatalf("in the code at line %d, offset %d is at line %d, want %d", code.First, start[0], line, start[1])
				}
			}
		}
		if checked < 1000 {
			t.Errorf("only %d lines were checked", checked)
		}
	})
}

// echo is memory in which every address reads as the same bytes, so that every pointer leads somewhere.
type echo string

func (e echo) ReadAt(data []byte, at int64) (int, error) {
	for i := range data {
		data[i] = e[(uint64(at)+uint64(i))%uint64(len(e))]
	}
	return len(data), nil
}

func FuzzMemoryOfAnyContent(f *testing.F) {
	word := func(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }
	tracertest.Fuzz(f, 30, func(t *testing.T, content string) {
		if content == "" {
			return
		}
		for minor := oldestMinor; minor <= newestMinor; minor++ {
			lineOf(minor, []byte(content), 1, len(content))
			p := &Process{minor: minor, memory: &memory{file: echo(content)}, codeType: 8, codes: map[uint64]*code{}}
			var err error
			if p.layout, err = layoutOf(minor, p.memory, 0); err != nil {
				continue
			}
			threads, _ := p.AllThreads(1)
			for _, thread := range threads[:min(len(threads), 2)] {
				if stack, _ := p.Read(thread, nil, 0); len(stack.Frames) > 2*maxDepth {
					t.Errorf("%d frames", len(stack.Frames))
				}
			}
		}
	}, word(8), word(8)+word(0)+word(4096), "xdebugpy"+strings.Repeat(word(8), 100), word(8)+word(8)+word(1<<63)+word(36))
}
