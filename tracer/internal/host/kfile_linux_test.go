package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/utils/ptr"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestAKeptFileIsReadAfreshUntilItIsClosed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "counter")
	write(t, path, "100 \n")
	file := keptFile(path)
	first := file.Text()
	write(t, path, "7\n")
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	if second := file.Text(); first != "100" || second != "7" {
		t.Errorf("read %q and then %q", first, second)
	}
	file.Close()
	if _, err := file.Read(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("once closed, it gave %v", err)
	}
	write(t, path, "8\n")
	if got := file.Text(); got != "8" || file.open {
		t.Errorf("a new file reads %q, and open is %v", got, file.open)
	}
}

func TestATableIsReadWholeUpToALimit(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "table"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	for _, size := range []int{0, 10, 8 << 10, 50_000, 2 * maxTableBytes} {
		text := strings.Repeat("123456789\n", size/10+1)[:size]
		write(t, file.Name(), text)
		if got, err := readTable(file); err != nil || string(got) != text[:min(size, maxTableBytes)] {
			t.Errorf("of %d bytes, it read %d: %v", size, len(got), err)
		}
	}
}

func TestAFieldIsFoundByItsWholeName(t *testing.T) {
	const text = "oom_kill_disable 1\noom_kill 3\nMemFree:\t 42 kB\nlimit max\nbare\n"
	fields := map[string]*int64{"oom_kill": new(int64(3)), "MemFree:": new(int64(42)), "oom": nil, "limit": nil, "bare": nil}
	for key, want := range fields {
		if got := numberAfter(text, key); !ptr.Equal(got, want) {
			t.Errorf("%s is %d, want %d", key, ptr.Deref(got, -1), ptr.Deref(want, -1))
		}
	}
}

func TestACounterHasNoIncreaseAcrossAGapOrAReset(t *testing.T) {
	var counter runningTotal
	for i, c := range []struct{ total, increase string }{
		{"10", ""}, {"15", "5"}, {"15", "0"}, {"", ""}, {"20", ""}, {"3", ""}, {"4", "1"},
	} {
		if got := counter.Advance(parseInt(c.total)); !ptr.Equal(got, parseInt(c.increase)) {
			t.Errorf("reading %d rose by %d, want %q", i, ptr.Deref(got, -1), c.increase)
		}
	}
}
