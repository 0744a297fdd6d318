// Package units writes figures for people.
package units

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// ThreeDigits writes x, which is under about 1000, to three significant digits.
func ThreeDigits(x float64) string {
	switch {
	case x < 9.995:
		return fmt.Sprintf("%.2f", x)
	case x < 99.95:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}

// Duration writes nanoseconds in the unit that suits them.
func Duration(ns int64) string {
	x := float64(ns)
	switch {
	case ns == 0:
		return "0"
	case x < 1e3:
		return fmt.Sprintf("%d ns", ns)
	case x < 999.5e3:
		return ThreeDigits(x/1e3) + " µs"
	case x < 999.5e6:
		return ThreeDigits(x/1e6) + " ms"
	case x < 119.5e9:
		return ThreeDigits(x/1e9) + " s"
	}
	seconds := int64(time.Duration(ns).Round(time.Second) / time.Second)
	if seconds < 3600 {
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	}
	return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
}

// Size writes bytes in binary units.
func Size(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	x, unit := float64(bytes)/1024, 0
	for ; x >= 999.5; x /= 1024 {
		unit++
	}
	return fmt.Sprintf("%s %ciB", ThreeDigits(x), "KMGTPE"[unit])
}

// Count groups thousands with commas.
func Count(n int64) string { return humanize.Comma(n) }

// Rough is for estimates, whose later digits mean nothing.
func Rough(n int64) string {
	if n < 10_000 {
		return Count(n)
	}
	return SI(float64(n))
}

// Counted gives "1 step" or "2 steps".
func Counted[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "ch"):
		noun += "es"
	default:
		noun += "s"
	}
	return Count(int64(n)) + " " + noun
}

// Whole has no decimals.
func Whole(x float64) string { return fmt.Sprintf("%.0f", x) }

// Short has up to four significant digits, and no trailing zeros.
func Short(x float64) string { return fmt.Sprintf("%.4g", x) }

// Plain writes an id or a small count as it is.
func Plain(n int32) string { return fmt.Sprint(n) }

// Percent has no decimals.
func Percent(pct float64) string { return fmt.Sprintf("%.0f%%", pct) }

// SI writes a rate or a large amount with its prefix, as in "41.2k" or "312T".
func SI(x float64) string {
	prefix := 0
	for ; x >= 999.5 && prefix < 7; x /= 1000 {
		prefix++
	}
	return ThreeDigits(x) + []string{"", "k", "M", "G", "T", "P", "E", "Z"}[prefix]
}

// Hours keeps the digits of a short run.
func Hours(hours float64) string {
	if hours >= 1000 {
		return Count(int64(hours + 0.5))
	}
	return strconv.FormatFloat(hours, 'f', 2-int(max(math.Floor(math.Log10(hours)), -2)), 64)
}

// Change writes a ratio as "+4.2%", or a large one as "x12".
func Change(ratio float64) string {
	if ratio >= 10 {
		return fmt.Sprintf("x%.0f", ratio)
	}
	return fmt.Sprintf("%+.1f%%", 100*(ratio-1))
}

// Dash stands for a figure that nobody measured.
const Dash = "-"

// Or writes a value, or a dash for nil.
func Or[T any](value *T, format func(T) string) string {
	if value == nil {
		return Dash
	}
	return format(*value)
}

// Labelled is one more part of a line, as in ", named train", or nothing for nil.
func Labelled(label string, value *string) string {
	if value == nil {
		return ""
	}
	return ", " + label + " " + *value
}

// Rate is for how often something happens in a step, which may be less than once.
func Rate(x float64) string {
	if x >= 10 {
		return Count(int64(math.Round(x)))
	}
	return strconv.FormatFloat(x, 'g', 2, 64)
}

// TimeIn renames a column that ends in _ns for another unit, and gives the factor for its values.
// Any other column stays as it is.
func TimeIn(column, suffix string, unit time.Duration) (name string, factor float64) {
	if stem, isTime := strings.CutSuffix(column, "_ns"); isTime {
		return stem + "_" + suffix, 1 / float64(unit)
	}
	return column, 1
}

// LineName is for a table or a label.
func LineName(f trace.Frame) string {
	return fmt.Sprintf("%s, %s:%d", f.Function, f.ShortFile(), f.Line)
}

// RankList fits a narrow column.
func RankList(ranks []int32) string {
	list := Joined(ranks, ",")
	if len(ranks) > 1 && len(list) > len("rank") {
		return "many"
	}
	return cmp.Or(list, Dash)
}

// Joined lists numbers.
func Joined[N int | int32 | int64](numbers []N, separator string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", separator)
}

// MaxListed is how many numbers List writes out.
const MaxListed = 8

// List gives the first few of so many numbers, as in "3, 5 and 12 more".
func List[N int32 | int64](numbers []N, total int) string {
	shown := min(len(numbers), MaxListed)
	if total > shown {
		return fmt.Sprintf("%s and %d more", Joined(numbers[:shown], ", "), total-shown)
	}
	return Joined(numbers[:shown], ", ")
}

var (
	kernelNoise = regexp.MustCompile(`^void |\(anonymous namespace\)::`)
	// PyTorch's generic kernels say what they do only in a template argument.
	genericKernel = regexp.MustCompile(`(elementwise_kernel\w*|multi_tensor_apply_kernel|reduce_kernel|^Kernel2?|^device_kernel|^kernel)$`)
	namespaces    = regexp.MustCompile(`(\w+::)+`)
	identifier    = regexp.MustCompile(`[A-Za-z_]\w{5,}`)
	plumbing      = regexp.MustCompile(
		`^(gpu_kernel|TensorIterator|TensorListM|TensorListS|lambda|operator|ReduceOp|func_wrapper|OffsetCalc|TrivialOffset|Load|Store|` +
			`double|unsigned|BFloat16|Float8|[AB]?(Un|Bin)aryFunctor|\w*Metadata$|enable_)`)
)

// ShortKernel gives a C++ kernel's name without its namespaces and parameters, in so many characters.
func ShortKernel(name string, most int) string {
	name = namespaces.ReplaceAllString(kernelNoise.ReplaceAllString(name, ""), "")
	if end := strings.IndexAny(name, "<("); end > 0 {
		function, template := name[:end], ""
		if name[end] == '<' {
			template, _, _ = strings.Cut(name[end:], ">(")
		}
		arguments := identifier.FindAllString(template, -1)
		at := slices.IndexFunc(arguments, func(argument string) bool { return !plumbing.MatchString(argument) })
		switch {
		case at >= 0 && genericKernel.MatchString(function):
			name = arguments[at]
		// A few template arguments tell a kernel's variants apart.
		case template != "" && len(function)+len("<float, 1>") < most:
			name = function + strings.TrimSuffix(template, ">") + ">"
		default:
			name = function
		}
	}
	if runes := []rune(name); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return name
}
