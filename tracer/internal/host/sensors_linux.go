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

func patterns(expressions ...string) (all []*regexp.Regexp) {
	for _, expression := range expressions {
		all = append(all, regexp.MustCompile(expression))
	}
	return all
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
	for _, chip := range glob(sys, "class/hwmon/hwmon*") {
		name := readText(chip + "/name")
		seen := map[string]bool{}
		// ACPI's power meters keep their files one level down, and have only an average.
		for _, pattern := range []string{kind + "*_input", kind + "*_average", "device/" + kind + "*_average"} {
			for _, path := range glob(chip, pattern) {
				if stem := path[:strings.LastIndexByte(path, '_')]; !seen[filepath.Base(stem)] {
					seen[filepath.Base(stem)] = true
					label := cmp.Or(readText(stem+"_label"), readText(stem+"_oem_info"))
					channels = append(channels, channel{strings.ToLower(name + "/" + label), path})
				}
			}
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
func choose(channels []channel, preferences []*regexp.Regexp) (paths []string) {
	for _, pattern := range preferences {
		for _, c := range channels {
			if pattern.MatchString(c.label) {
				paths = append(paths, c.path)
			}
		}
		if paths != nil {
			break
		}
	}
	return paths
}

func number(path string) (int64, error) {
	text, err := (&kernelFile{Path: path}).Read()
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
		if highest != nil {
			return highest, nil
		}
		return nil, failure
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
