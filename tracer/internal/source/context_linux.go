package source

import (
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/event"
	"github.com/gpuprof/gpuprof/tracer/internal/tree"
	"github.com/gpuprof/gpuprof/tracer/redact"
)

const maxContextKeys, maxContextBytes = 96, 200

// performanceVariables change how fast a job runs, and hold no secret. No other variable is recorded.
var performanceVariables = strings.Fields(`
	OMP_NUM_THREADS MKL_NUM_THREADS PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF CUDA_LAUNCH_BLOCKING CUDA_DEVICE_MAX_CONNECTIONS
	NVIDIA_TF32_OVERRIDE TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE TORCH_DISTRIBUTED_DEBUG
	NCCL_ALGO NCCL_PROTO NCCL_P2P_DISABLE NCCL_IB_DISABLE NCCL_SHM_DISABLE NCCL_NVLS_ENABLE NCCL_DEBUG XLA_FLAGS KERAS_BACKEND`)

// NoteContext keeps the first value that any process gives for a key, or the last of a setting that a job can change.
func (j *Job) NoteContext(key, value string) {
	canChange := strings.HasPrefix(key, "torch.") || strings.HasPrefix(key, "optimizer.")
	if _, isKnown := j.Context[key]; isKnown && canChange || !isKnown && len(j.Context) < maxContextKeys {
		value = redact.Text(value) // Once it is cut, a secret may not look like one.
		j.Context[event.CleanName([]byte(key))] = strings.ToValidUTF8(value[:min(len(value), maxContextBytes)], "?")
	}
}

func (j *Job) noteVariables(pid int32) {
	for _, variable := range tree.Environ(pid) {
		if name, value, _ := strings.Cut(variable, "="); slices.Contains(performanceVariables, name) {
			j.NoteContext("env."+name, value)
		}
	}
}

// LearnPlace takes the rank that a process has given itself, over that of the environment it started with.
func (j *Job) LearnPlace(pid int32, at int64, rank int32, worldSize *int32) {
	place := j.Places[pid]
	place.Rank, place.WorldSize = &rank, worldSize
	j.Places[pid] = place
	if j.Members[pid] {
		j.learnt[pid] = true
	}
	j.Events.Add(event.Event{Kind: event.Ranked, PID: pid, Time: at, Rank: &rank})
}
