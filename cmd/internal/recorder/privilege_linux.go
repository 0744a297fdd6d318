package recorder

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer"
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
	own, _ := os.Executable()
	places := []string{filepath.Join(filepath.Dir(own), copyName), copyName}
	var refusal error
	if named != "" {
		places = []string{named}
		refusal = fmt.Errorf("--recorder %s is no program with capabilities that this user may run; "+
			"see docs/privilege.md, or leave the flag out", named)
	}
	for _, place := range places {
		if path, err := exec.LookPath(place); err == nil && hasCapabilities(path) && (named != "" || os.Getuid() != 0) {
			return path, nil
		}
	}
	return "", refusal
}

// TryCopy has a privileged copy start recording this process, and says what went wrong.
func TryCopy(path string) error {
	dir, err := os.MkdirTemp("", "gpuprof-trial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var warning error
	client := &Client{Copy: path, Warn: func(line string) { warning = errors.New(line) }}
	opts := tracer.Options{PID: os.Getpid(), Dir: filepath.Join(dir, "run"), Probes: "ebpf", Budget: 1, GPUs: "none"}
	_, err = client.Start(protocol.Request{Options: opts})
	client.Discard()
	return cmp.Or(warning, err)
}
