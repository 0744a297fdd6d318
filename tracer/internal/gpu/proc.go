//go:build linux

package gpu

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// inContainer reports whether this process is in a pid namespace other than the
// host's, whose number is the same on every kernel.
func inContainer() bool {
	namespace, err := os.Readlink("/proc/self/ns/pid")
	return err == nil && namespace != "pid:[4026531836]"
}

// openMinors gives the N of each /dev/nvidiaN that a process has open.
func openMinors(pid int32) (minors []int) {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return nil
	}
	paths, _ := process.FileDescriptorTargets()
	for _, path := range paths {
		if number, ok := strings.CutPrefix(path, "/dev/nvidia"); ok {
			if minor, err := strconv.Atoi(number); err == nil && !slices.Contains(minors, minor) {
				minors = append(minors, minor)
			}
		}
	}
	return minors
}
