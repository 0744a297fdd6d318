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
	m := meaning{activity: event.OfRange(name), isBackward: backwardNode.MatchString(name), callKind: kindOfCall(name)}
	if name == StepMark || strings.HasPrefix(name, "ProfilerStep#") {
		m.activity = event.Step
	}
	// DDP makes views of its buckets as it ends a backward pass.
	m.isWork = strings.HasPrefix(name, "aten::") && name != "aten::as_strided"
	return m
}

var callKinds = []struct{ part, kind string }{
	{"GraphLaunch", "graph_launch"}, {"Launch", "launch"}, {"Synchronize", "sync"},
	{"Memcpy", "copy"}, {"Memset", "memset"}, {"Malloc", "alloc"}, {"Alloc", "alloc"}, {"Free", "free"},
}

func kindOfCall(function string) string {
	for _, c := range callKinds {
		if strings.Contains(function, c.part) {
			return c.kind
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

var (
	attentionKernel = regexp.MustCompile(`(?i)flash|fmha|attention|attn|sdpa`)
	// Libraries run these beside the kernel that multiplies.
	helperKernel = regexp.MustCompile(`(?i)nchwToNhwc|nhwcToNchw|splitKreduce|computeOffsets|reduce_wgrad|winograd\w*(Data|Filter|Output|Delta)`)
	matrixKernel = regexp.MustCompile(`(?i)gemm|gemv|nvjet|xmma|convol|conv[123]d|[sh]\d*cudnn_|dgrad|wgrad|fprop|matmul|^Cijk_|^triton_tem_`)
	// A fused kernel of Triton's is named for all its operators, so these come first.
	tritonPointwise   = regexp.MustCompile(`^triton_poi_`)
	tritonReduction   = regexp.MustCompile(`^triton_(red|per)_`)
	elementwiseKernel = regexp.MustCompile(`(?i)elementwise|multi_tensor_apply|pointwise|CatArrayBatchedCopy|fused_dropout`)
	reductionKernel   = regexp.MustCompile(`(?i)reduce|norm|softmax|bn_[fb]w|pool`)

	// These are the shapes of tensor-core instructions, and the libraries that use no others.
	tensorCoreKernel = regexp.MustCompile(`(?i)[shiz](884|1688|16816|16832|8816)|tensorop|tensor\d+x|[hwig]mma|nvjet|warpgroup|_MI\d+x|tf32|bf16f32|f16f32`)
	plainCoreKernel  = regexp.MustCompile(`(?i)simt|ffma|sgemm|dgemm|gemv|scudnn|dgrad_engine|wgrad_alg\d_engine`)
)

func classify(kernel string) *class {
	switch {
	case isCommunication(kernel):
		return &class{name: trace.CommunicationClass}
	case tritonPointwise.MatchString(kernel):
		return &class{name: "elementwise"}
	case tritonReduction.MatchString(kernel):
		return &class{name: "reduction"}
	case helperKernel.MatchString(kernel):
		return &class{name: "other"}
	case attentionKernel.MatchString(kernel):
		return &class{name: "attention"}
	case matrixKernel.MatchString(kernel):
		return &class{name: trace.MatrixClass, tensorCores: usesTensorCores(kernel)}
	case elementwiseKernel.MatchString(kernel):
		return &class{name: "elementwise"}
	case reductionKernel.MatchString(kernel):
		return &class{name: "reduction"}
	}
	return &class{name: "other"}
}

func usesTensorCores(kernel string) *bool {
	switch {
	case tensorCoreKernel.MatchString(kernel):
		return new(true)
	case plainCoreKernel.MatchString(kernel):
		return new(false)
	}
	return nil
}

func (h *host) classOf(kernel *kineto.Activity) *class {
	if h.classes[kernel.Name] == nil {
		h.classes[kernel.Name] = classify(h.trace.Names[kernel.Name])
	}
	return h.classes[kernel.Name]
}

// collectiveNames are by what PyTorch's and NCCL's spellings have in common. The first that matches counts.
var collectiveNames = []struct{ part, name string }{
	{"allreduce", "all_reduce"}, {"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"broadcast", "broadcast"}, {"sendrecv", "send_recv"}, {"send", "send"}, {"recv", "recv"}, {"barrier", "barrier"},
	{"gather", "gather"}, {"scatter", "scatter"}, {"reduce", "reduce"},
}

func collectiveIn(text string) string {
	text = strings.ToLower(strings.ReplaceAll(text, "_", ""))
	for _, c := range collectiveNames {
		if strings.Contains(text, c.part) {
			return c.name
		}
	}
	return ""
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
