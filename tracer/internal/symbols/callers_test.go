package symbols

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestCallersAreFoundInAStrippedLibraryHoweverItWasLinked(t *testing.T) {
	const source = `#include <stdlib.h>
__attribute__((noipa)) void end(int n) { srand(n); }
__attribute__((noipa)) void other(int n) { srand(n + 1); }
__attribute__((used)) static void jumps(int n) { end(n + 2); }
__attribute__((used)) static int calls(int n) { end(n); return rand(); }
__attribute__((used)) static void bystander(int n) { other(n); abort(); }
void near(void) {}`
	open := func(path string) *File {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		opened, err := Open(file)
		if err != nil {
			t.Fatal(err)
		}
		return opened
	}
	for _, flags := range []string{"", "-fno-plt", "-Wl,-Bsymbolic", "-Wl,-z,now -fcf-protection -Wl,-z,ibtplt"} {
		whole := filepath.Join(t.TempDir(), "whole.so")
		build := exec.Command("sh", "-ec", `gcc -O2 -shared -fPIC -xc - -o "$0" `+flags+`; strip -o "$0.stripped" "$0"`, whole)
		build.Stdin = strings.NewReader(source)
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		named := func(file *File, name string) Function {
			found, err := file.Named(name)
			if len(found) != 1 {
				t.Fatalf("%q: %d functions are named %s: %v", flags, len(found), name, err)
			}
			return found[0]
		}
		stripped := open(whole + ".stripped")
		callers, err := stripped.CallersNear(named(stripped, "near"), named(stripped, "end"))
		var got []uint64
		for _, caller := range callers {
			got = append(got, caller.Offset)
		}
		want := slices.Sorted(slices.Values([]uint64{named(open(whole), "jumps").Offset, named(open(whole), "calls").Offset}))
		if !slices.Equal(got, want) || err != nil {
			t.Errorf("%q: got %x and %v, want %x", flags, got, err, want)
		}
	}
}
