package reporttest

import "github.com/gpuprof/gpuprof/tracer/trace"

// GiB is in bytes.
const GiB = int64(1 << 30)

// Peak is PyTorch's, in backward of step 3. It has a gibibyte of cache, and shares 80 GiB with a context of another.
func Peak(rank int32, allocated int64) trace.Peak {
	return trace.Peak{
		Process: Process("node1", rank), Time: At(Sec), AllocatedBytes: allocated, ReservedBytes: new(allocated + GiB),
		StepKind: new(trace.Train), Step: new(int64(3)), Phase: new("backward"),
		HeadroomBytes: new(79*GiB - allocated), LimitBytes: new(79 * GiB), OutsideBytes: new(GiB),
	}
}

// WithMemory is a rank's steps and its Peak. Each step ends with a gibibyte, and a mebibyte more than the last.
func WithMemory(rank int32, peak int64) trace.Rows {
	rows := CardJob{Rank: rank}.Rows()
	for i := range rows.Steps {
		row := &rows.Steps[i]
		row.AllocatedBytes, row.ReservedBytes = new(GiB+row.Step<<20), new(peak+GiB)
	}
	rows.Peaks = []trace.Peak{Peak(rank, peak)}
	return rows
}
