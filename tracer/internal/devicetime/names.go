package devicetime

import (
	"cmp"
	"regexp"
	"strings"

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
}

var backwardNode = regexp.MustCompile(`^(autograd::engine::evaluate_function|torch::autograd::|torch\.distributed\.ddp\.reducer::|\w+Backward\d*$)`)

func meaningOf(name string) meaning {
	m := meaning{activity: event.OfRange(name), isBackward: backwardNode.MatchString(name)}
	m.callKind = firstIn(name, callKinds)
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
	for _, s := range spellings {
		if strings.Contains(name, s.part) {
			return s.meaning
		}
	}
	return ""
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

// kernelClasses has the names of each class. The first that matches counts.
var kernelClasses = []struct {
	class string
	names *regexp.Regexp
}{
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
	found := &class{name: "other"}
	for _, c := range kernelClasses {
		if c.names.MatchString(kernel) {
			found.name = c.class
			break
		}
	}
	if found.name != trace.MatrixClass {
		return found
	}
	if uses := tensorCoreKernel.MatchString(kernel); uses || plainCoreKernel.MatchString(kernel) {
		found.tensorCores = &uses
	}
	return found
}

func (h *host) classOf(kernel *kineto.Activity) *class {
	if h.classes[kernel.Name] == nil {
		h.classes[kernel.Name] = classify(h.trace.Names[kernel.Name])
	}
	return h.classes[kernel.Name]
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
