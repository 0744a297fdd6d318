package stacks

import (
	"slices"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// A process keeps its maxLines heaviest, and the first maxCompiles steps in which it compiled.
const maxLines, maxCompiles = 48, 128

// process is what tells one rank from the others, in its training steps but the first.
type process struct {
	ID    trace.ProcessID
	NS    int64
	Lines []line
	GCNS  int64
	// GCSteps counts those in which it collected, of which the last is LastGCStep.
	GCSteps, LastGCStep int64
	CompileSteps        []int64
}

type line struct {
	model.Line
	NS int64
}

func (s *Summary) process(id trace.ProcessID) *process {
	p := s.processAt[id]
	if p == nil {
		p = &process{ID: id}
		if s.processAt == nil {
			s.processAt = map[trace.ProcessID]*process{}
		}
		if len(s.Processes) < model.MaxProcesses {
			s.processAt[id], s.Processes = p, append(s.Processes, p)
		}
	}
	return p
}

func (p *process) add(next *sum, stack *model.Stack) {
	k := &next.Key
	switch {
	case k.IsWorker:
	case stack.Activity == model.Compiling:
		p.noteCompile(next.FirstStep)
		return
	default:
		p.NS += next.NS
	}
	if k.InGC && !k.IsWorker {
		p.GCNS += next.NS
		if next.LastStep > p.LastGCStep {
			p.GCSteps, p.LastGCStep = p.GCSteps+next.Steps, next.LastStep
		}
	}
	if len(stack.Users) > 0 && !stack.IsIdle {
		at := model.Line{Phase: k.Phase, IsWorker: k.IsWorker, Slow: k.Slow, Frame: profile.OwnFrame(stack), Caller: profile.CallerFrame(stack)}
		p.addLine(line{at, next.NS})
	}
}

func (p *process) noteCompile(step int64) {
	if len(p.CompileSteps) < maxCompiles && !slices.Contains(p.CompileSteps, step) {
		p.CompileSteps = append(p.CompileSteps, step)
	}
}

// addLine makes room by dropping the lightest. One that comes often enough to matter soon stops being that.
func (p *process) addLine(next line) {
	lightest := 0
	for i := range p.Lines {
		if p.Lines[i].Line == next.Line {
			p.Lines[i].NS += next.NS
			return
		}
		if p.Lines[i].NS < p.Lines[lightest].NS {
			lightest = i
		}
	}
	if len(p.Lines) < maxLines {
		p.Lines = append(p.Lines, next)
	} else {
		p.Lines[lightest] = next
	}
}

func (p *process) merge(other *process) {
	p.NS += other.NS
	p.GCNS, p.GCSteps, p.LastGCStep = p.GCNS+other.GCNS, p.GCSteps+other.GCSteps, other.LastGCStep
	for _, next := range other.Lines {
		p.addLine(next)
	}
	for _, step := range other.CompileSteps {
		p.noteCompile(step)
	}
}

func (p *process) describe(rank *model.Rank) {
	if p.NS == 0 || rank.Duration == nil {
		return
	}
	rank.GCStepNS = new(int64(float64(rank.Duration.MeanNS) * float64(p.GCNS) / float64(p.NS)))
	rank.Lines = map[model.Line]float64{}
	for _, l := range p.Lines {
		rank.Lines[l.Line] = float64(rank.Duration.MeanNS) * float64(l.NS) / float64(p.NS)
	}
}
