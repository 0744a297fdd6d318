//go:build linux

package hardware

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// tree is the root of a file system. What is missing or unreadable reads as empty.
type tree string

func (t tree) path(parts ...string) string { return filepath.Join(string(t), filepath.Join(parts...)) }

func (t tree) text(parts ...string) string {
	content, _ := os.ReadFile(t.path(parts...))
	return strings.TrimSpace(string(content))
}

func (t tree) exists(parts ...string) bool {
	_, err := os.Lstat(t.path(parts...))
	return err == nil
}

// list puts mlx5_2 before mlx5_10.
func (t tree) list(parts ...string) (names []string) {
	entries, _ := os.ReadDir(t.path(parts...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
	return names
}

// setting reads a file of KEY=value lines.
func (t tree) setting(path, key string) string {
	for line := range strings.Lines(t.text(path)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			return strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	return ""
}

// numaNode is nil for the kernel's -1.
func (t tree) numaNode(device ...string) *int {
	node, err := strconv.Atoi(t.text(filepath.Join(device...), "numa_node"))
	if err != nil || node < 0 {
		return nil
	}
	return &node
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
