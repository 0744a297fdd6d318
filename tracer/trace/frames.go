package trace

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Frame is a line of a Python function.
type Frame struct {
	// These identify a line of Python.
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
}

// Frames is a stack, from its outermost call to its innermost.
type Frames []Frame

func (f Frame) String() string {
	return fmt.Sprintf("`%s` at %s:%d", f.Function, f.ShortFile(), f.Line)
}

// ShortFile names a library's file from its package, and the user's by its last part.
func (f Frame) ShortFile() string {
	return cmp.Or(strings.TrimPrefix(f.Library(), "python/"), path.Base(f.File))
}

var (
	standardLibrary = regexp.MustCompile(`/lib(?:64)?/python3[.\d]+(?:t|zip)?/(.*)`)
	// PyTorch is often run from where it was built.
	torchCheckout = regexp.MustCompile(`/(torch/(?:_\w+|amp|autograd|cuda|distributed|jit|nn|optim|utils|serialization)[/.].*)`)
	typedIn       = []string{"<string>", "<stdin>", "<python-input", "<ipython-input"}
)

// Library gives the file's path from its package, as in torch/nn/functional.py, or "" for the
// user's own code. The standard library is the package "python".
func (f Frame) Library() string {
	for _, packages := range []string{"/site-packages/", "/dist-packages/"} {
		if at := strings.LastIndex(f.File, packages); at >= 0 {
			return f.File[at+len(packages):]
		}
	}
	if match := standardLibrary.FindStringSubmatch(f.File); match != nil {
		return "python/" + match[1]
	}
	if match := torchCheckout.FindStringSubmatch(f.File); match != nil {
		return match[1]
	}
	name := path.Base(f.File)
	switch {
	case strings.HasPrefix(name, "<eval_with_key>") || strings.Contains(f.File, "/torchinductor_"):
		return "torch/generated/" + name
	case slices.ContainsFunc(typedIn, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		return ""
	// The second is a package's command, such as torchrun.
	case strings.HasPrefix(name, "<"), strings.HasSuffix(f.File, "/bin/"+name) && path.Ext(name) == "":
		return "python/" + name
	}
	return ""
}

// In reports whether its Library begins with one of the prefixes.
func (f Frame) In(prefixes ...string) bool {
	library := f.Library()
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(library, prefix) })
}

// Own gives the index of the frame that a stack's time is put down to, or -1 if it is empty. That is the
// innermost of the user's own. A stack with none is an installed program's, whose package stands in for the user.
func (fs Frames) Own() int {
	packages := make([]string, len(fs))
	for i, f := range slices.Backward(fs) {
		packages[i], _, _ = strings.Cut(f.Library(), "/")
		// Outside python -c, <string> is code that a library has generated, as for a dataclass.
		if f.File == "<string>" && fs[0].File != f.File {
			packages[i] = "python"
		}
		if packages[i] == "" {
			return i
		}
	}
	program := lo.FindOrElse(packages, "torch", func(name string) bool { return name != "python" && name != "torch" })
	if at := lo.LastIndexOf(packages, program); at >= 0 {
		return at
	}
	return len(fs) - 1
}

// wrappers only pass a call on.
var wrappers = []string{
	"_wrapped_call_impl", "_call_impl", "inner", "wrapper", "wrapped", "wrapped_func", "decorate_context", "_use_grad", "_fn",
	"_find_and_load", "_handle_fromlist", "_gcd_import",
}

// Call gives the index of the library's function that the frame at own has called, or -1 if there is none.
func (fs Frames) Call(own int) int {
	for i := own + 1; i < len(fs); i++ {
		if !slices.Contains(wrappers, fs[i].Function) || i == len(fs)-1 {
			return i
		}
	}
	return -1
}

// Shorten drops the frames beneath the library's call, but for one that shows what kind of work they are.
func (fs Frames) Shorten() Frames {
	own := fs.Own()
	kept := max(own, fs.Call(own), fs.Compiler()) + 1
	if kept == len(fs) {
		return fs
	}
	at := slices.IndexFunc(fs[kept:], func(f Frame) bool {
		return f.Function == "forward" || f.Function == "_get_data" || f.In("torch/nn/", "torch/autograd/", "torch/_dynamo/")
	})
	if tracing := slices.IndexFunc(fs[kept:], Frame.TracesForAnomalies); tracing >= 0 {
		at = tracing
	} else if at < 0 {
		at = len(fs[kept:]) - 1
	}
	return append(fs[:kept:kept], fs[kept+at])
}

// TracesForAnomalies is true of the function with which anomaly detection keeps each operation's stack.
func (f Frame) TracesForAnomalies() bool { return f.Function == "format_stack" && f.In("torch/fx/") }

// Compiler gives the index of the frame at which torch.compile, Triton or JAX began to compile, or -1.
func (fs Frames) Compiler() int {
	return slices.IndexFunc(fs, func(f Frame) bool {
		compiles := strings.Contains(f.Function, "compile") || strings.HasPrefix(f.Function, "autotune")
		return compiles && f.In("torch/_dynamo/convert_frame.py", "torch/_inductor/compile_fx.py",
			"torch/_inductor/runtime/triton_heuristics.py", "triton/compiler/", "jax/_src/compiler.py")
	})
}

// MayCallTensors is false if the innermost frame is in a library that has none. An operation on one has no frame.
func (fs Frames) MayCallTensors() bool {
	return len(fs) > 0 && !fs[len(fs)-1].In("python/", "numpy/", "scipy/", "sklearn/", "pandas/", "PIL/")
}
