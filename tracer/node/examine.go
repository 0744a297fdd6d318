//go:build linux && cgo

package node

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/capability"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu"
	"github.com/gpuprof/gpuprof/tracer/internal/hardware"
	"github.com/gpuprof/gpuprof/tracer/internal/host"
	"github.com/gpuprof/gpuprof/tracer/internal/layout"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

const (
	fileTimeout  = 5 * time.Second
	benchSpan    = 1500 * time.Millisecond
	benchTimeout = 20 * time.Second
)

// Examine takes the node's inventory and tries each capability on this process.
// It fails only if Dir is not a directory. ctx ends the wait for NVML.
func Examine(ctx context.Context, opts Options) (Report, error) {
	dir, err := directory(opts.Dir)
	if err != nil {
		return Report{}, err
	}
	sampler := wire.Command(opts.GPUSampler...)
	nvml := gpu.List(ctx, sampler)
	report := Report{User: userName(), Dir: dir, Hardware: hardware.Read("/", dir, fileTimeout).With(nvml)}
	report.Host, _ = os.Hostname()
	report.Capabilities = capability.Try(capability.Node{
		Hardware: report.Hardware, NVML: nvml, GPUSampler: sampler, Dir: dir,
	})
	if opts.Bench {
		report.Bench = bench(dir)
	}
	return report, nil
}

// directory lets one that does not answer pass, since the rest of the node is still worth knowing.
func directory(name string) (string, error) {
	dir, err := filepath.Abs(name)
	if err == nil {
		err, _ = host.Begin(fileTimeout, func() error {
			_, err := os.Stat(dir + "/")
			return err
		})()
	}
	if err != nil {
		return "", fmt.Errorf("cannot examine %s: %w", name, layout.Cause(err))
	}
	return dir, nil
}

func userName() string {
	id := strconv.Itoa(os.Geteuid())
	// The name may come from a directory server.
	if found, _ := host.Begin(fileTimeout, func() *user.User {
		found, _ := user.LookupId(id)
		return found
	})(); found != nil {
		return found.Username
	}
	return id
}

func bench(dir string) *Bench {
	figures, inTime := host.Begin(benchTimeout, func() (figures Bench) {
		figures.ReadBytesPerSecond, figures.ReadDetail = timeReads(dir, benchSpan)
		return figures
	})()
	if !inTime {
		figures.ReadDetail = fmt.Sprintf(
			"its file system had not finished after %v; check it, or name another directory with --dir",
			benchTimeout)
	}
	figures.MatrixGFLOPS, figures.MatrixThreads = timeMatrices(benchSpan)
	return &figures
}
