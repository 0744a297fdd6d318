//go:build linux

package gpu

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/dcgm"
	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// account is what has and has not been measured of one of the job's devices.
type account struct {
	device  driver.Device
	sources map[string]string
	gaps    []driver.Gap
	// ended is why it has no samples any more.
	ended error

	hasGPM, silentZeros bool
	busySince           time.Duration
}

func (a *account) note(sample *driver.Sample) {
	maps.Copy(a.sources, sample.Sources)
	a.hasGPM = a.hasGPM || sample.Row.WorkSource != nil
	for _, gap := range sample.Missing {
		if gap.Reason == driver.ErrLost {
			a.ended = gap.Reason
		} else if !slices.Contains(a.gaps, gap) {
			a.gaps = append(a.gaps, gap)
		}
	}
}

// unmeasured has an entry for each cause. exporter may be nil.
func (a *account) unmeasured(exporter *dcgm.Exporter) (list []trace.Unmeasured) {
	type group struct {
		reason driver.Reason
		partly bool
	}
	var groups []group
	names := map[group][]string{}
	for _, gap := range a.gaps {
		if f := slices.Index(workColumns[:], gap.Column); f >= 0 && exporter != nil && a.wantsExporter() {
			err := a.whyNotExported(exporter, f)
			if err == nil {
				continue
			}
			gap.Reason = driver.ReasonOf(err)
		}
		g := group{gap.Reason, a.sources[gap.Column] != ""}
		if names[g] == nil {
			groups = append(groups, g)
		}
		if !slices.Contains(names[g], gap.Name) {
			names[g] = append(names[g], gap.Name)
		}
	}
	if a.ended != nil {
		list = append(list, driver.Explain(lostPart(len(a.sources) > 0), a.ended))
	}
	for _, g := range groups {
		what := strings.Join(names[g], ", ")
		if g.partly {
			what = "some samples of " + what
		}
		list = append(list, driver.Explain(what, g.reason))
	}
	return list
}

func lostPart(sampled bool) string {
	if sampled {
		return "later GPU samples"
	}
	return driver.Everything
}

// explainAll says each thing once, and names the cards unless it holds for all.
func explainAll(accounts []*account, exporter *dcgm.Exporter) (list []trace.Unmeasured) {
	cards := map[trace.Unmeasured][]string{}
	for _, a := range accounts {
		for _, u := range a.unmeasured(exporter) {
			if cards[u] == nil {
				list = append(list, u)
			}
			cards[u] = append(cards[u], a.device.UUID[:min(len(a.device.UUID), len("GPU-12345678"))])
		}
	}
	for i, u := range list {
		if len(cards[u]) < len(accounts) {
			list[i].What += " (" + strings.Join(cards[u], ", ") + ")"
		}
	}
	return list
}
