// Package profile finds, in sampled stacks, the code that holds their time.
package profile

import (
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

var (
	inlineFunctions = []string{"<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>"}
	modelFiles      = []string{
		"torch/nn/", "torch/autograd/", "torch/_dynamo/", "torch/_inductor/", "torch/_functorch/", "torch/jit/",
		"torch/generated/", "torch/distributed/pipelining/", "torch/cuda/graphs.py", "triton/",
		"transformers/generation/",
	}
	loggingAndNetworkFiles = []string{
		"python/logging/", "python/json/", "python/pickle.py", "python/socket.py", "python/ssl.py", "python/http/",
		"python/subprocess.py", "python/shutil.py", "python/sqlite3/", "requests/", "urllib3/", "httpx/", "botocore/",
		"wandb/", "mlflow/", "comet_ml/", "neptune/", "clearml/", "tensorboard/", "tensorboardX/", "torch/utils/tensorboard/",
		"matplotlib/", "tqdm/", "rich/",
	}
)

// NewStack takes the frames over.
func NewStack(frames trace.Frames) *model.Stack {
	s := &model.Stack{Frames: frames}
	own := frames.Own()
	for i, f := range frames {
		isUsers := f.Library() == "" && i <= own
		// A generator expression or a comprehension is part of the line that it is on.
		isInline := i > 0 && slices.Contains(inlineFunctions, f.Function) && f.File == frames[i-1].File && f.Line == frames[i-1].Line
		if (isUsers || i == own) && !isInline {
			s.Users = append(s.Users, i)
		}
		if strings.HasPrefix(f.File, "<frozen importlib.") {
			s.Activity = model.Importing
		}
		s.IsModel = s.IsModel || f.Function == "forward" || f.In(modelFiles...)
		// What was called last, but for the standard library, says what kind of work it is.
		logs := f.In(loggingAndNetworkFiles...) || f.Function == "empty_cache"
		if logs || !f.In("python/") {
			s.InLoggingOrNetwork, s.InTorch = logs, !logs && f.In("torch/")
			s.IsIdle = f.Function == "_worker_loop"
		}
	}
	s.MayCallTensors = frames.MayCallTensors()
	if frames.Compiler() >= 0 {
		s.Activity = model.Compiling
	}
	return s
}

// Where keeps the samples that pass a test.
func Where(all []model.Sampled, keep func(*model.Sampled) bool) (kept []*model.Sampled) {
	for i := range all {
		if keep(&all[i]) {
			kept = append(kept, &all[i])
		}
	}
	return kept
}

// SumNS adds up their time.
func SumNS(samples []*model.Sampled) (ns float64) {
	for _, s := range samples {
		ns += s.NS
	}
	return ns
}

// InPhase gives the training threads' samples in a phase of steady steps or, for data, the workers' if those did the work.
func InPhase(all []model.Sampled, phase string) []*model.Sampled {
	mains := Where(all, func(s *model.Sampled) bool { return s.IsSteady && !s.IsWorker && s.Phase == phase })
	working := slices.DeleteFunc(slices.Clone(mains), func(s *model.Sampled) bool { return AwaitsWorkers(s.Stack) })
	if phase != "data" || 2*SumNS(working) > SumNS(mains) {
		return mains
	}
	return Where(all, func(s *model.Sampled) bool { return s.IsSteady && s.IsWorker && !s.IsIdle })
}

// AwaitsWorkers is true of a stack that is taking a batch from a loader's workers.
func AwaitsWorkers(s *model.Stack) bool {
	return slices.ContainsFunc(s.Frames, func(f trace.Frame) bool {
		return f.Function == "_get_data" && f.In("torch/utils/data/", "torchdata/")
	})
}

// Function names a frame's, with no line.
func Function(f trace.Frame) trace.Frame { return trace.Frame{Function: f.Function, File: f.File} }

// OwnFrame is the one that a stack's time is put down to, or zero if it has no frames.
func OwnFrame(s *model.Stack) trace.Frame {
	if len(s.Users) == 0 {
		return trace.Frame{}
	}
	return s.Frames[s.Users[len(s.Users)-1]]
}

// CallerFrame is the user's own above that, or zero.
func CallerFrame(s *model.Stack) trace.Frame {
	if len(s.Users) < 2 {
		return trace.Frame{}
	}
	return s.Frames[s.Users[len(s.Users)-2]]
}
