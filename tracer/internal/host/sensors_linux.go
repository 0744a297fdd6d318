package host

import (
	"cmp"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
)

// This file finds a node's CPU temperature, CPU power and inlet
// temperature in sysfs. Finding one reads only names; reading it may block.

// sensor gives a figure as of now. Nil with no error means that it has none this time.
type sensor func(now time.Time) (*float64, error)

// A sensor that is unplugged reads -128, 0, 127 or 255 °C.
const coldestC, hottestC = 0, 127

// Labels are matched as "CHIP/LABEL", in lower case, and in order of preference.
var (
	cpuTemperatures = patterns(
		`^coretemp/(package|physical) id`,
		`^(k10temp|zenpower)/tdie$`, // Where a chip has both, Tctl is Tdie plus an offset.
		`^(k10temp|zenpower)/(tctl)?$`,
		`^coretemp/core`,
	)
	cpuZones          = patterns(`^x86_pkg_temp/`, `/thermal zone skt\d+ tjmax$`, `^cpu.*therm`)
	inletTemperatures = patterns(`/(system |sys |board |front )?(inlet|intake)`, `/ambient`)
	// These have an inlet or an ambient of their own, which is not the node's.
	components = regexp.MustCompile(`^(nvme|mlx|amdgpu|drivetemp|pmbus|.*psu|.*ffps|.*crps|dps\d)`)
	cpuPowers  = patterns(`/cpu power socket \d+$`, `^amd_hsmp`, `^zenpower/svi2_p_`)
)

func patterns(expressions ...string) []*regexp.Regexp {
	return lo.Map(expressions, func(expression string, _ int) *regexp.Regexp { return regexp.MustCompile(expression) })
}

// channel is one file with a reading in it.
type channel struct{ label, path string }

// cpuTemperature is that of the hottest package. It is nil if the node has no such sensor.
func cpuTemperature(sys string) sensor {
	paths := choose(hwmon(sys, "temp"), cpuTemperatures)
	if paths == nil {
		paths = choose(thermalZones(sys), cpuZones)
	}
	return hottest(paths)
}

// inletTemperature is that of the warmest inlet. It is nil if the node has no such sensor.
func inletTemperature(sys string) sensor {
	channels := slices.DeleteFunc(hwmon(sys, "temp"), func(c channel) bool { return components.MatchString(c.label) })
	return hottest(choose(channels, inletTemperatures))
}

// cpuPower is the sum over the packages. It is nil if the node has no such sensor.
func cpuPower(sys string) sensor {
	packages, meters := rapl(sys), total(choose(hwmon(sys, "power"), cpuPowers))
	if packages == nil {
		return meters
	}
	return func(now time.Time) (*float64, error) {
		watts, err := packages(now)
		if err != nil && meters != nil {
			return meters(now)
		}
		return watts, err
	}
}

func glob(dir, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	return paths
}

func hwmon(sys, kind string) (channels []channel) {
	stem := func(path string) string { return path[:strings.LastIndexByte(path, '_')] }
	for _, chip := range glob(sys, "class/hwmon/hwmon*") {
		name := readText(chip + "/name")
		// ACPI's power meters keep their files one level down, and have only an average.
		averages := kind + "*_average"
		paths := slices.Concat(glob(chip, kind+"*_input"), glob(chip, averages), glob(chip, "device/"+averages))
		for _, path := range lo.UniqBy(paths, func(path string) string { return filepath.Base(stem(path)) }) {
			label := cmp.Or(readText(stem(path)+"_label"), readText(stem(path)+"_oem_info"))
			channels = append(channels, channel{strings.ToLower(name + "/" + label), path})
		}
	}
	return channels
}

func thermalZones(sys string) (channels []channel) {
	for _, zone := range glob(sys, "class/thermal/thermal_zone*") {
		label := readText(zone+"/type") + "/" + readText(zone+"/device/description")
		channels = append(channels, channel{strings.ToLower(label), zone + "/temp"})
	}
	return channels
}

// choose gives the channels that match the first pattern that any does.
func choose(channels []channel, preferences []*regexp.Regexp) []string {
	for _, pattern := range preferences {
		paths := lo.FilterMap(channels, func(c channel, _ int) (string, bool) { return c.path, pattern.MatchString(c.label) })
		if len(paths) > 0 {
			return paths
		}
	}
	return nil
}

func number(path string) (int64, error) {
	text, err := readFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

func tenths(x float64) *float64 { return new(math.Round(x*10) / 10) }

func hottest(paths []string) sensor {
	if paths == nil {
		return nil
	}
	return func(time.Time) (highest *float64, failure error) {
		for _, path := range paths {
			millis, err := number(path)
			c := float64(millis) / 1000
			failure = cmp.Or(failure, err)
			if err == nil && c > coldestC && c < hottestC && (highest == nil || c > *highest) {
				highest = tenths(c)
			}
		}
		return highest, lo.Ternary(highest == nil, failure, nil)
	}
}

// total fails if any part does, since a part of the sum would pass for the whole.
func total(paths []string) sensor {
	if paths == nil {
		return nil
	}
	return func(time.Time) (*float64, error) {
		var microwatts int64
		for _, path := range paths {
			n, err := number(path)
			if err != nil {
				return nil, err
			}
			microwatts += n
		}
		return tenths(float64(microwatts) / 1e6), nil
	}
}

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
		return lo.Ternary(sound, tenths(watts), nil), nil
	}
}
