package export

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/google/pprof/profile"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// Beyond maxSamples, new ones have no rank, so that a large job's ranks share them.
const maxSamples = 200_000

type builder struct {
	profile.Profile
	functions map[trace.Frame]*profile.Function
	locations map[trace.Frame]*profile.Location
	samples   map[string]*profile.Sample
}

// Pprof writes Python stacks as a profile that `go tool pprof` opens. It writes nothing if
// it fails to read the run. Each sample is labelled with its phase, role, state and rank.
func Pprof(w io.Writer, opts Options) error {
	b := &builder{
		functions: map[trace.Frame]*profile.Function{}, locations: map[trace.Frame]*profile.Location{},
		samples: map[string]*profile.Sample{},
	}
	b.SampleType = []*profile.ValueType{{Type: "samples", Unit: "count"}, {Type: "wall", Unit: "nanoseconds"}}
	b.Mapping = []*profile.Mapping{{ID: 1, File: "python", HasFunctions: true, HasFilenames: true, HasLineNumbers: true}}
	manifests, damaged, err := summary.Scan(opts.Dirs, func(rows trace.Rows) {
		for i := range rows.Stacks {
			b.add(&rows.Stacks[i])
		}
	})
	switch {
	case err != nil:
		return err
	case len(b.Sample) == 0:
		return errors.New("the run has no Python stacks; `gpuprof report` says how it was recorded")
	}
	opts.warn(damaged)
	b.TimeNanos, b.DurationNanos = manifests[0].StartedAt.UnixNano(), int64(manifests[0].UpdatedAt.Sub(manifests[0].StartedAt))
	return b.Write(w)
}

func (b *builder) add(row *trace.Stack) {
	labels := labelsOf(row)
	if row.Rank != nil && len(b.Sample) < maxSamples {
		labels["rank"] = []string{fmt.Sprint(*row.Rank)}
	}
	frames := row.Frames()
	if row.InGC {
		frames = append(frames, trace.Frame{Function: "(garbage collector)"})
	}
	key, locations := fmt.Append(nil, labels), make([]*profile.Location, len(frames))
	for i, f := range frames {
		// pprof has the innermost first.
		locations[len(frames)-1-i] = b.location(f)
		key = binary.AppendUvarint(key, b.location(f).ID)
	}
	sample := b.samples[string(key)]
	if sample == nil {
		sample = &profile.Sample{Location: locations, Label: labels, Value: make([]int64, 2)}
		b.samples[string(key)], b.Sample = sample, append(b.Sample, sample)
	}
	sample.Value[0] += row.Count
	sample.Value[1] += row.SampledNS
}

func labelsOf(row *trace.Stack) map[string][]string {
	labels := map[string][]string{"phase": {row.Phase}, "role": {row.Role}, "kind": {*cmp.Or(row.StepKind, new("none"))}}
	if row.Running != nil {
		labels["state"] = []string{lo.Ternary(*row.Running, "running", "blocked")}
	}
	if row.Slow {
		labels["step"] = []string{"slow"}
	}
	return labels
}

func (b *builder) location(f trace.Frame) *profile.Location {
	if known := b.locations[f]; known != nil {
		return known
	}
	name := trace.Frame{Function: f.Function, File: f.File}
	function := b.functions[name]
	if function == nil {
		// With no system name, pprof does not take <module> for a C++ template's arguments.
		function = &profile.Function{ID: uint64(len(b.Function) + 1), Name: f.Function, Filename: f.File}
		b.functions[name], b.Function = function, append(b.Function, function)
	}
	location := &profile.Location{
		ID: uint64(len(b.Location) + 1), Mapping: b.Mapping[0], Line: []profile.Line{{Function: function, Line: int64(f.Line)}},
	}
	b.locations[f], b.Location = location, append(b.Location, location)
	return location
}
