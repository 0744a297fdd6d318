package recorder

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// copyName is that of a copy of gpuprof to which an administrator has given capabilities.
const copyName = "gpuprof-recorder"

func hasCapabilities(path string) bool {
	_, err := unix.Getxattr(path, "security.capability", nil)
	return err == nil
}

// CheckRole refuses to lend a privileged file's power to anything but the
// recorder, which keeps to its caller's processes, and its helpers, which give it up at once.
func CheckRole(args []string) error {
	isRecorder := len(args) == 2 && args[1] == protocol.RecorderCommand
	isHelper := len(args) > 1 && slices.Contains(protocol.Helpers, args[1])
	switch {
	case os.Geteuid() != os.Getuid():
		return errors.New(
			"this gpuprof is setuid, which is not safe; remove that bit, and give a copy capabilities as docs/privilege.md says")
	case os.Getuid() != 0 && hasCapabilities(ownBinary) && !isRecorder && !isHelper:
		return errors.New(
			"this copy has capabilities, so it serves only as the recorder; run a gpuprof that has none, which finds it as " + copyName)
	}
	return nil
}

// FindCopy gives the privileged copy that is named, or else the one beside this
// binary or on the PATH. It gives "" if there is none, or no need of one.
func FindCopy(named string) (string, error) {
	usable := func(path string) (string, bool) {
		path, err := exec.LookPath(path)
		return path, err == nil && hasCapabilities(path)
	}
	if named != "" {
		if path, ok := usable(named); ok {
			return path, nil
		}
		return "", fmt.Errorf(
			"--recorder %s is no program with capabilities that this user may run; see docs/privilege.md, or leave the flag out",
			named)
	}
	own, _ := os.Executable()
	for _, place := range []string{filepath.Join(filepath.Dir(own), copyName), copyName} {
		if path, ok := usable(place); ok && os.Getuid() != 0 {
			return path, nil
		}
	}
	return "", nil
}
