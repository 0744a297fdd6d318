package compare

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// Unit is the end of a JSON key, or empty for a plain number.
type Unit string

// The units that are not just written after the number.
const (
	Nanoseconds Unit = "ns"
	Percent     Unit = "pct"
	bytes       Unit = "bytes"
	bytesPerS   Unit = "bytes_per_s"
)

var sizes = map[string]float64{
	"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

var kinds = map[Unit]struct {
	symbol, example string
	// factors has the ways to write it, in lower case.
	factors map[string]float64
}{
	"": {"", "500 or 40k", map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}},
	Nanoseconds: {"", "250ms", map[string]float64{
		"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "msec": 1e6, "millisecond": 1e6, "s": 1e9, "sec": 1e9, "second": 1e9,
		"m": 60e9, "min": 60e9, "minute": 60e9, "h": 3600e9, "hour": 3600e9,
	}},
	Percent:   {"%", "40%", map[string]float64{"": 1, "%": 1, "pct": 1, "percent": 1}},
	bytes:     {"", "60GiB", sizes},
	bytesPerS: {"", "500MB/s", sizes},
	"w":       {" W", "500W", map[string]float64{"": 1, "w": 1, "kw": 1e3}},
	"j":       {" J", "50J", map[string]float64{"": 1, "j": 1, "kj": 1e3, "mj": 1e6, "wh": 3600, "kwh": 3.6e6}},
	"c":       {"°C", "80C", map[string]float64{"": 1, "c": 1, "°c": 1}},
	"mhz":     {" MHz", "1700MHz", map[string]float64{"": 1, "mhz": 1, "ghz": 1e3}},
	"gbps":    {" Gb/s", "400", map[string]float64{"": 1, "gbps": 1, "gb": 1}},
}

func unitOf(key string) (short string, _ Unit) {
	if short, found := strings.CutSuffix(key, "_bytes_per_s"); found {
		return short + "_per_s", bytesPerS
	}
	at := strings.LastIndexByte(key, '_')
	if _, known := kinds[Unit(key[at+1:])]; !known {
		return key, ""
	} else if at < 0 {
		return key, Unit(key)
	}
	return key[:at], Unit(key[at+1:])
}

// Format writes a value as the report does.
func (u Unit) Format(x float64) string {
	switch {
	case u == Nanoseconds:
		return units.Duration(stats.Round(x))
	case u == bytes:
		return units.Size(stats.Round(x))
	case u == bytesPerS:
		return units.Size(stats.Round(x)) + "/s"
	case x >= 9999.5:
		return units.SI(x) + kinds[u].symbol
	}
	return strconv.FormatFloat(x, 'g', 4, 64) + kinds[u].symbol
}

// A comma may only group thousands, so that a decimal comma is refused and not misread.
var quantity = regexp.MustCompile(`^([-+]?(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?|\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)(.*?)(?:/s)?$`)

// Here alone letter case matters: Gb/s is bits, and GB/s and gb/s are bytes.
var bitRate = regexp.MustCompile(`(?:([KMGT])b/s|([KMGTkmgt])(?:bit/s|bps))\s*$`)

// Parse reads a value as people type it. bare allows a number with no unit, where the figure's name gave one.
func (u Unit) Parse(text string, bare bool) (float64, error) {
	typed := strings.ToLower(strings.Join(strings.FieldsFunc(text, unicode.IsSpace), ""))
	bad := fmt.Errorf("cannot read %q; write it like %s", text, kinds[u].example)
	match := quantity.FindStringSubmatch(typed)
	if match == nil {
		return 0, bad
	}
	x, err := strconv.ParseFloat(strings.NewReplacer(",", "", "_", "").Replace(match[1]), 64)
	factor, known := kinds[u].factors[match[2]]
	if !known && len(match[2]) > len("ms") {
		factor, known = kinds[u].factors[strings.TrimSuffix(match[2], "s")]
	}
	if bits := bitRate.FindStringSubmatch(text); u == bytesPerS && bits != nil {
		factor, known = sizes[strings.ToLower(bits[1]+bits[2])]/8, true
	}
	compound, notCompound := time.ParseDuration(typed)
	switch {
	case err != nil || math.IsInf(x*factor, 0) || x < 0 && u != "":
		return 0, bad
	case match[2] == "" && (bare || x == 0):
		return x, nil
	case match[2] == "" && u == Percent && x <= 1:
		return 0, fmt.Errorf("%q could be a fraction or a percentage; write it like %s", text, kinds[u].example)
	case known:
		return x * factor, nil
	case u == Nanoseconds && notCompound == nil:
		return float64(compound), nil
	}
	return 0, bad
}
