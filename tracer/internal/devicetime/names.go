package devicetime

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// StepMark is the operator with which the Python hook marks the start of a capture, and the end of each step.
const StepMark = "gpuprof::step"

// meaning is what a name in a trace stands for. A trace has millions of events and few names.
type meaning struct {
	// activity is Named for all that mark no step or phase.
	activity event.Activity
	// isBackward is for what only the autograd engine runs, and isWork for what else shows that the host computes.
	isBackward, isWork bool
	// callKind is as in the calls table, or empty.
	callKind string
	// class is for a kernel.
	class func() *class
}

var backwardNode = regexp.MustCompile(`^(autograd::engine::evaluate_function|torch::autograd::|torch\.distributed\.ddp\.reducer::|\w+Backward\d*$)`)

func meaningOf(name string) meaning {
	m := meaning{activity: event.OfRange(name), isBackward: backwardNode.MatchString(name)}
	m.callKind, m.class = firstIn(name, callKinds), sync.OnceValue(func() *class { return classify(name) })
	if name == StepMark || strings.HasPrefix(name, "ProfilerStep#") {
		m.activity = event.Step
	}
	// DDP makes views of its buckets as it ends a backward pass.
	m.isWork = strings.HasPrefix(name, "aten::") && name != "aten::as_strided"
	return m
}

var callKinds = []spelling{
	{"GraphLaunch", "graph_launch"}, {"Launch", "launch"}, {"Synchronize", "sync"},
	{"Memcpy", "copy"}, {"Memset", "memset"}, {"Malloc", "alloc"}, {"Alloc", "alloc"}, {"Free", "free"},
}

// spelling is a part of a name, and what it stands for.
type spelling struct{ part, meaning string }

// firstIn gives the meaning of the first spelling that a name has, or "".
func firstIn(name string, spellings []spelling) string {
	found, _ := lo.Find(spellings, func(s spelling) bool { return strings.Contains(name, s.part) })
	return found.meaning
}

func isCommunication(kernel string) bool {
	kernel = strings.TrimPrefix(kernel, "void ")
	return strings.HasPrefix(kernel, "nccl") || strings.HasPrefix(kernel, "rccl")
}

// class is a kind of kernel. tensorCores is nil where its name does not tell.
type class struct {
	name        string
	tensorCores *bool
}

type kernelClass struct {
	class string
	names *regexp.Regexp
}

// kernelClasses has the names of each class. The first that matches counts.
var kernelClasses = []kernelClass{
	// A fused kernel of Triton's is named for all its operators, so these come first.
	{"elementwise", regexp.MustCompile(`^triton_poi_`)},
	{"reduction", regexp.MustCompile(`^triton_(red|per)_`)},
	// Libraries run these beside the kernel that multiplies.
	{"other", regexp.MustCompile(
		`(?i)nchwToNhwc|nhwcToNchw|splitKreduce|computeOffsets|reduce_wgrad|winograd\w*(Data|Filter|Output|Delta)`)},
	{"attention", regexp.MustCompile(`(?i)flash|fmha|attention|attn|sdpa`)},
	{trace.MatrixClass, regexp.MustCompile(
		`(?i)gemm|gemv|nvjet|xmma|convol|conv[123]d|[sh]\d*cudnn_|dgrad|wgrad|fprop|matmul|^Cijk_|^triton_tem_`)},
	{"elementwise", regexp.MustCompile(
		`(?i)elementwise|multi_tensor_apply|pointwise|CatArrayBatchedCopy|fused_dropout`)},
	{"reduction", regexp.MustCompile(`(?i)reduce|norm|softmax|bn_[fb]w|pool`)},
}

var (
	// These are the shapes of tensor-core instructions, and the libraries that use no others.
	tensorCoreKernel = regexp.MustCompile(`(?i)[shiz](884|1688|16816|16832|8816)|tensorop|tensor\d+x|[hwig]mma|nvjet|warpgroup|_MI\d+x|tf32|bf16f32|f16f32`)
	plainCoreKernel  = regexp.MustCompile(`(?i)simt|ffma|sgemm|dgemm|gemv|scudnn|dgrad_engine|wgrad_alg\d_engine`)
)

func classify(kernel string) *class {
	if isCommunication(kernel) {
		return &class{name: trace.CommunicationClass}
	}
	first, _ := lo.Find(kernelClasses, func(c kernelClass) bool { return c.names.MatchString(kernel) })
	found := &class{name: cmp.Or(first.class, "other")}
	if found.name == trace.MatrixClass && (tensorCoreKernel.MatchString(kernel) || plainCoreKernel.MatchString(kernel)) {
		found.tensorCores = new(tensorCoreKernel.MatchString(kernel))
	}
	return found
}

// collectiveNames are by what PyTorch's and NCCL's spellings have in common. The first that matches counts.
var collectiveNames = []spelling{
	{"allreduce", "all_reduce"}, {"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"broadcast", "broadcast"}, {"sendrecv", "send_recv"}, {"send", "send"}, {"recv", "recv"}, {"barrier", "barrier"},
	{"gather", "gather"}, {"scatter", "scatter"}, {"reduce", "reduce"},
}

func collectiveIn(text string) string {
	return firstIn(strings.ToLower(strings.ReplaceAll(text, "_", "")), collectiveNames)
}

func describeCollective(row *trace.Kernel, c *kineto.Collective) {
	row.Collective = new(cmp.Or(collectiveIn(c.Name), collectiveIn(row.Name), "other"))
	if c.Bytes > 0 {
		row.Bytes = &c.Bytes
	}
	if c.GroupSize > 0 {
		row.GroupSize = &c.GroupSize
	}
}
