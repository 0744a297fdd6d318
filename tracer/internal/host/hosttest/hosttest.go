// Package hosttest builds stand-ins for /proc and /sys. Only tests import it.
package hosttest

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// Tree is a directory of small files.
type Tree struct {
	t    testing.TB
	Root string
}

// New makes a tree with the files that Write takes.
func New(t testing.TB, files string) Tree {
	tree := Tree{t, t.TempDir()}
	tree.Write(files)
	return tree
}

// Write takes a file on each line, as "PATH TEXT". In the text, \n starts a new
// line and $ROOT is the tree. A file keeps its inode, as one of the kernel's does.
func (tree Tree) Write(files string) {
	tree.t.Helper()
	for line := range strings.Lines(files) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == "" {
			continue
		}
		text = strings.NewReplacer(`\n`, "\n", "$ROOT", tree.Root).Replace(strings.TrimSpace(text))
		path := filepath.Join(tree.Root, name)
		tree.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		tree.Must(os.WriteFile(path, []byte(text+"\n"), 0o644))
	}
}

// Remove deletes a file or a directory.
func (tree Tree) Remove(name string) { tree.Must(os.RemoveAll(filepath.Join(tree.Root, name))) }

// Must ends the test on an error.
func (tree Tree) Must(err error) {
	tree.t.Helper()
	if err != nil {
		tree.t.Fatal(err)
	}
}

// Stat is the text of /proc/PID/stat. Times are in ticks of 10 ms.
type Stat struct {
	State                                                          string
	Parent, Flags, Faults, Ticks, ChildTicks, Threads, Born, Pages int
}

func (s Stat) String() string {
	return fmt.Sprintf("1 (a) R 1 (b) %s %d 0 0 0 0 %d %d 0 0 0 %d 0 0 %d 20 0 %d 0 %d 0 %d%s",
		s.State, s.Parent, s.Flags, s.Faults, s.Ticks, s.ChildTicks, max(s.Threads, 1), s.Born, s.Pages, strings.Repeat(" 0", 28))
}

// Want compares figures, each nil or a pointer, with their values between spaces. Nil is a dash.
func Want(t testing.TB, want string, figures ...any) {
	t.Helper()
	var got []string
	for _, figure := range figures {
		if value := reflect.Indirect(reflect.ValueOf(figure)); value.IsValid() {
			got = append(got, fmt.Sprint(value))
		} else {
			got = append(got, "-")
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", strings.Join(got, " "), want)
	}
}
