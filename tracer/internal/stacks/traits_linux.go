package stacks

import (
	"slices"

	"github.com/gpuprof/gpuprof/tracer/internal/hang"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// traits is what a stack shows of its process.
type traits struct {
	// isWorker is true in a DataLoader's worker, which is waiting for work if isIdleWorker.
	isWorker, isIdleWorker bool
	// isSpawning is true while multiprocessing starts a new Python.
	isSpawning bool
	// awaitsChildren is true of a launcher, and of any process that runs a command.
	awaitsChildren bool
	// isDormant is true of what waits to be given something to do, such as a notebook's kernel or a pool's process.
	isDormant, isNotebook bool
	// inTorch is the innermost of PyTorch's functions, leaving out those in which ranks poll for each other.
	inTorch   trace.Frame
	usesTorch bool
	// innermost has no line.
	innermost trace.Frame
}

func traitsOf(frames trace.Frames) (t traits) {
	hasUsers, hasPackage, hasEventLoop := false, false, false
	for _, f := range frames {
		name := f.Function
		t.innermost = trace.Frame{Function: name, File: f.File}
		switch {
		case f.Library() == "":
			hasUsers, t.isIdleWorker = hasUsers || f.File != "<string>", false
		case name == "_worker_loop" && f.In("torch/utils/data/", "torchdata/"):
			t.isWorker, t.isIdleWorker = true, true
		case f.In("torch/distributed/elastic/agent/", "torch/_inductor/compile_worker/", "python/subprocess.py"),
			name == "join" && f.In("torch/multiprocessing/spawn.py", "python/multiprocessing/process.py"):
			t.awaitsChildren = true
		case f.In("python/"):
			t.isSpawning = t.isSpawning || name == "spawn_main"
			hasEventLoop = hasEventLoop || name == "_run_once"
		default:
			hasPackage, t.isIdleWorker = true, false
			t.isNotebook = t.isNotebook || f.In("ipykernel/")
			t.usesTorch = t.usesTorch || f.In("torch/")
			if f.In("torch/") && !f.In("torch/distributed/") {
				t.inTorch = t.innermost
			}
		}
	}
	t.isDormant = !hasUsers && !t.isWorker && !t.isSpawning && (!hasPackage || hasEventLoop)
	return t
}

const (
	// A thread that has been in fewer than fewFunctions in its last recentSamples is going round one small loop.
	recentSamples, fewFunctions = 32, 6
	// One that runs without the GIL in nativeShare of them is in a long computation.
	nativeShare = 0.8
)

// motion follows a thread's recent stacks, to tell work from spinning.
type motion struct {
	recent []look
	// movedAt is when it last went from one part of PyTorch to another, as any training or evaluation does.
	movedAt int64
}

type look struct {
	*traits
	isRunning, holdsGIL bool
}

func (m *motion) add(at int64, next look) {
	if n := len(m.recent); n > 0 && m.recent[n-1].inTorch != next.inTorch {
		m.movedAt = at
	}
	m.recent = append(m.recent[max(len(m.recent)+1-recentSamples, 0):], next)
}

// latest is zero until there is a sample.
func (m *motion) latest() traits {
	if len(m.recent) == 0 {
		return traits{}
	}
	return *m.recent[len(m.recent)-1].traits
}

// judge says whether it is running through many functions, or else round a few. It may be doing neither.
func (m *motion) judge() (isVaried, spins bool) {
	functions := map[trace.Frame]bool{}
	var running, native float64
	for _, l := range m.recent {
		if !l.isRunning {
			continue
		}
		running++
		// The standard library lets go of the GIL for each system call.
		if !l.holdsGIL && !l.innermost.In("python/") {
			native++
		}
		functions[l.innermost] = true
	}
	isVaried = len(functions) >= fewFunctions
	return isVaried, !isVaried && 2*running >= float64(len(m.recent)) && native < nativeShare*running
}

// Signs gives what their stacks show of whether the job's Pythons are getting anywhere.
func (s *Source) Signs() map[int32]hang.Signs {
	pythons, all := s.pythons(), map[int32]hang.Signs{}
	othersTrain := slices.ContainsFunc(pythons, trains)
	for _, p := range pythons {
		if len(p.recent) == 0 {
			continue
		}
		latest := p.latest()
		signs := hang.Signs{
			MayTrain: p.hasTorch && s.isMain(p, othersTrain), InTorch: latest.usesTorch,
			AwaitsCell: latest.isDormant && latest.isNotebook, MovedAt: max(p.movedAt, p.bornAt),
		}
		signs.IsVaried, signs.Spins = p.judge()
		all[p.pid] = signs
	}
	return all
}
