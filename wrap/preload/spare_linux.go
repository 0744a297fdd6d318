package preload

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Spare is the launcher's copy of a job's library, in memory. The job opens it through /proc when the file cannot be
// loaded: after a cleaner has emptied TMPDIR, or where every temporary directory is mounted noexec.
type Spare struct {
	// Path is empty if there can be none.
	Path string
	file *os.File
}

// NewSpare makes an empty one, whose path can then be written into the library.
func NewSpare() Spare {
	// Not Getpid, since /proc may be that of another pid namespace.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return Spare{}
	}
	fd, err := unix.MemfdCreate(Name, unix.MFD_CLOEXEC)
	if err != nil {
		return Spare{}
	}
	return Spare{fmt.Sprintf("/proc/%s/fd/%d", self, fd), os.NewFile(uintptr(fd), Name)}
}

// Fill copies the library that the recorder's variables name, and adds its own path to that variable.
func (s Spare) Fill(variables []string) {
	for i, variable := range variables {
		path, isLibrary := strings.CutPrefix(variable, Variable+"=")
		if !isLibrary || s.file == nil {
			continue
		}
		library, err := os.ReadFile(path)
		if err == nil {
			_, err = s.file.Write(library)
		}
		if err != nil {
			s.Close() // The loader would complain of a part.
			return
		}
		variables[i] += ":" + s.Path
	}
}

// Close is for the job's end.
func (s Spare) Close() { _ = s.file.Close() }
