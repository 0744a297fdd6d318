package host

import (
	"strings"
	"time"
)

// mostWatts is more than any package draws. A counter that was reset looks like
// one that wrapped, but for the power that it implies.
const mostWatts = 2000

type zone struct {
	path           string
	wrapsAt, total int64
}

// rapl gives the packages' mean power since its last call, from their energy
// counters. AMD's have Intel's name. The other zones are parts of a package
// (core), hold one (psys), or repeat one (intel-rapl-mmio).
func rapl(sys string) sensor {
	var zones []*zone
	for _, dir := range glob(sys, "class/powercap/intel-rapl:*") {
		if strings.HasPrefix(readText(dir+"/name"), "package-") {
			wrapsAt, _ := number(dir + "/max_energy_range_uj")
			zones = append(zones, &zone{path: dir + "/energy_uj", wrapsAt: wrapsAt})
		}
	}
	if zones == nil {
		return nil
	}
	var last time.Time
	return func(now time.Time) (*float64, error) {
		sound, seconds := !last.IsZero(), now.Sub(last).Seconds()
		last = time.Time{}
		var watts float64
		for _, z := range zones {
			total, err := number(z.path)
			if err != nil {
				return nil, err
			}
			microjoules := total - z.total
			z.total = total
			if microjoules < 0 {
				microjoules += z.wrapsAt
			}
			drawn := float64(microjoules) / 1e6 / seconds
			// A virtual machine can have a counter that never moves.
			sound, watts = sound && drawn > 0 && drawn < mostWatts, watts+drawn
		}
		last = now
		if !sound {
			return nil, nil
		}
		return tenths(watts), nil
	}
}
