package recorder

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
	"github.com/gpuprof/gpuprof/tracer"
)

// TryCopy has a privileged copy start recording this process, and says what went wrong.
func TryCopy(path string) error {
	dir, err := os.MkdirTemp("", "gpuprof-trial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var warning error
	client := &Client{Copy: path, Warn: func(line string) { warning = errors.New(line) }}
	_, err = client.Start(protocol.Request{
		Options: tracer.Options{PID: os.Getpid(), Dir: filepath.Join(dir, "run"), Probes: "ebpf", Budget: 1, GPUs: "none"},
	})
	client.Discard()
	if warning != nil {
		return warning
	}
	return err
}
