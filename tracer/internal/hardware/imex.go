//go:build linux

package hardware

import (
	"cmp"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/trace"
	"golang.org/x/sys/unix"
)

const (
	imexChannels = "dev/nvidia-caps-imex-channels"
	imexConfig   = "etc/nvidia-imex"
)

// imex ignores /proc/devices, where every recent driver registers channels, needed or not.
func (t tree) imex() *trace.IMEX {
	if !t.exists(imexChannels) && !t.exists(imexConfig) {
		return nil
	}
	state := &trace.IMEX{Running: t.runs("nvidia-imex")}
	for _, name := range t.list(imexChannels) {
		if strings.HasPrefix(name, "channel") && unix.Access(t.path(imexChannels, name), unix.R_OK) == nil {
			state.Channels++
		}
	}
	nodes := 0
	for line := range strings.Lines(t.text(cmp.Or(t.setting(imexConfig+"/config.cfg", "IMEX_NODE_CONFIG_FILE"), imexConfig+"/nodes_config.cfg"))) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			nodes++
		}
	}
	state.Nodes = unlessZero(nodes)
	return state
}

func (t tree) runs(program string) *bool {
	for _, name := range t.list("proc") {
		if '0' <= name[0] && name[0] <= '9' && t.text("proc", name, "comm") == program {
			return new(true)
		}
	}
	// Whoever sees the kernel's threads sees every process.
	if t.text("proc/2/comm") == "kthreadd" {
		return new(false)
	}
	return nil
}
