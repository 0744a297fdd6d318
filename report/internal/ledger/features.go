package ledger

import (
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Features is a set of things that a job has, and that advice may therefore name.
type Features uint

// The features.
const (
	PyTorch Features = 1 << iota
	JAX
	// DataLoader says that PyTorch's makes the training batches.
	DataLoader
	// Workers is a DataLoader that is not known to have none.
	Workers
	// UnpinnedLoader is a DataLoader that is not known to pin its batches.
	UnpinnedLoader
	// Eager is PyTorch that is not seen to be compiled.
	Eager
	// Ungraphed says that no CUDA graph was replayed.
	Ungraphed
	DDP
	Slurm
	// Stacks says that Python's stacks were sampled.
	Stacks
	ManyRanks
)

// runsCompiled leaves out imports, since making any optimizer imports the compiler.
func runsCompiled(s model.Sampled) bool {
	return s.Activity != model.Importing && passesThrough(&s, "torch/_inductor/", "torch/generated/")
}

// Has is true if it has all of some features.
func (f Features) Has(all Features) bool { return f&all == all }

func featuresOf(r *model.Report) (f Features) {
	add := func(feature Features, isPresent bool) {
		if isPresent {
			f |= feature
		}
	}
	runs := func(files ...string) bool {
		return slices.ContainsFunc(r.Profile, func(s model.Sampled) bool { return passesThrough(&s, files...) })
	}
	marks := r.Sources["marks"]
	// With no word from the hook or the user, steps are known only from PyTorch's own ranges.
	isFromRanges := marks == "" && r.Context["version.python"] == "" && r.Steps.Total > 0
	add(JAX, marks == trace.JAXMarks || runs("jax/"))
	add(PyTorch, !f.Has(JAX) && (isFromRanges || r.Context["version.torch"] != "" || runs("torch/")))

	// A job may have a DataLoader only for evaluation, and mark its own code as the data phase.
	fetching := profile.Where(r.Profile, func(s *model.Sampled) bool { return s.Phase == "data" && !s.IsWorker })
	isInLoader := func(s *model.Sampled) bool { return passesThrough(s, "torch/utils/data/", "torchdata/") }
	isOwnCode := marks != "" && len(fetching) > 0 && !slices.ContainsFunc(fetching, isInLoader)
	add(DataLoader, !isOwnCode && (r.Context["loader.num_workers"] != "" || runs("torch/utils/data/") ||
		isFromRanges && (r.Steps.Phases["data"] != nil || r.Job.Imported)))
	add(Workers, f.Has(DataLoader) && r.Context["loader.num_workers"] != "0")
	add(UnpinnedLoader, f.Has(DataLoader) && r.Context["loader.pin_memory"] != "true")

	isCompiled := r.Context["torch.compiled"] == "true" || slices.ContainsFunc(r.Profile, runsCompiled) ||
		slices.ContainsFunc(r.Spans, func(s model.Span) bool { return s.Name == "## Call CompiledFxGraph" })
	add(Eager, f.Has(PyTorch) && !isCompiled)
	add(Ungraphed, r.Steps.Phases["graph"] == nil)
	add(DDP, r.Steps.DevicePhases["comm"] != nil || runs("torch/nn/parallel/distributed.py"))
	add(Slurm, r.Job.Scheduled != nil && r.Job.Scheduled.Scheduler == "slurm")
	add(Stacks, len(r.Profile) > 0)
	add(ManyRanks, r.WorldSize() > 1)
	return f
}

func passesThrough(s *model.Sampled, files ...string) bool {
	return slices.ContainsFunc(s.Frames, func(f trace.Frame) bool { return f.In(files...) })
}
