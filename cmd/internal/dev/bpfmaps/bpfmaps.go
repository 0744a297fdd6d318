// Package bpfmaps looks into another process's BPF maps, for the benchmark and the tests.
package bpfmaps

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/cilium/ebpf"
)

var mapID = regexp.MustCompile(`(?m)^map_id:\s*(\d+)$`)

// Entries counts those of each hash map that a process holds, by the map's name. It needs root.
func Entries(pid int) (map[string]int, error) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	entries := map[string]int{}
	for _, path := range descriptors {
		info, _ := os.ReadFile(path) // It may have been closed since.
		if match := mapID.FindSubmatch(info); match != nil {
			id, _ := strconv.ParseUint(string(match[1]), 10, 32)
			if err := count(ebpf.MapID(id), entries); err != nil {
				return nil, fmt.Errorf("BPF map %d: %w", id, err)
			}
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("process %d holds no BPF hash map", pid)
	}
	return entries, nil
}

func count(id ebpf.MapID, entries map[string]int) error {
	table, err := ebpf.NewMapFromID(id)
	if err != nil {
		return err
	}
	defer func() { _ = table.Close() }()
	info, err := table.Info()
	if err != nil || info.Type != ebpf.Hash && info.Type != ebpf.LRUHash {
		return err
	}
	// A walk starts again when its key is deleted, so it can meet one twice.
	seen := map[string]bool{}
	key, err := table.NextKeyBytes(nil)
	for left := 2 * info.MaxEntries; key != nil && left > 0; left-- {
		seen[string(key)] = true
		key, err = table.NextKeyBytes(key)
	}
	entries[info.Name] = len(seen)
	return err
}
