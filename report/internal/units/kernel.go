package units

import (
	"regexp"
	"slices"
	"strings"
)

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
