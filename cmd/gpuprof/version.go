package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// version is set by the Makefile. Without it, Go's own record of the build stands in.
var version string

func describeBuild() string {
	recorded := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		recorded = strings.TrimPrefix(info.Main.Version, "v")
	}
	return fmt.Sprintf("%s, a training profiler (%s/%s, %s, %s; run format %d)",
		cmp.Or(version, recorded), runtime.GOOS, runtime.GOARCH, runtime.Version(), abilities, trace.FormatVersion)
}
