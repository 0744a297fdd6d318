package snapshot

import (
	"debug/elf"
	"fmt"
	"runtime/debug"
)

// buildID differs between any two builds that might give the same types another meaning.
func buildID() string {
	info, _ := debug.ReadBuildInfo()
	id := fmt.Sprint(info)
	// The linker's note hashes all the source, committed or not. Only Linux records jobs.
	if program, err := elf.Open("/proc/self/exe"); err == nil {
		if note := program.Section(".note.go.buildid"); note != nil {
			data, _ := note.Data()
			id += string(data)
		}
		_ = program.Close()
	}
	return id
}
