package tracertest

import (
	"bufio"
	"fmt"
	"io"
	"time"
)

// GPUJob is a training loop on one card, whose trace can be written as torch.profiler would.
// Each step fetches, copies, launches its kernels (half of them in backward), reduces, and updates.
type GPUJob struct {
	Steps, Kernels int
	// Fetch and Launch are the host's time for a batch and for each kernel. Kernel is the card's for each.
	Fetch, Launch, Kernel time.Duration
	// PageableCopy, if set, is a copy to the card that blocks the host.
	PageableCopy time.Duration
	// AllReduces follow backward with nothing beside them. Each takes AllReduce, and has so many floats.
	AllReduces, Floats int
	AllReduce          time.Duration
	// Synchronizes makes the host wait for the card in each step.
	Synchronizes    bool
	Rank, WorldSize int
	// Of2021 uses that year's categories and thread names.
	Of2021 bool
}

// GEMM is the name of a GPUJob's kernel.
const GEMM = "void cutlass::Kernel2<cutlass_80_tensorop_s16816gemm_bf16_128x128>(cutlass_80_tensorop_s16816gemm_bf16_128x128::Params)"

const (
	traceStart = 1_700_000_000_000_000 * time.Microsecond
	queueDepth = 1024
	callTime   = 4 * time.Microsecond
)

var categoriesOf2021 = map[string]string{
	"cpu_op": "Operator", "user_annotation": "Operator", "cuda_runtime": "Runtime", "kernel": "Kernel", "gpu_memcpy": "Memcpy",
}

type jobWriter struct {
	GPUJob
	out *bufio.Writer
	// host and card are when each is next free.
	host, card time.Duration
	thread     int
	launched   int
	starts     [queueDepth]time.Duration
	separator  string
}

// WriteTrace writes the job's trace.
func (j GPUJob) WriteTrace(out io.Writer) error {
	w := &jobWriter{GPUJob: j, out: bufio.NewWriter(out), host: traceStart, thread: 1}
	_, _ = fmt.Fprintf(w.out, `{"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Stand-in H100"}],
"distributedInfo": {"backend": "nccl", "rank": %d, "world_size": %d},
"traceEvents": [`, j.Rank, max(j.WorldSize, 1))
	for step := range j.Steps {
		w.within("user_annotation", fmt.Sprint("ProfilerStep#", step), w.step)
	}
	_, _ = w.out.WriteString("\n],\n\"traceName\": \"job\"}\n")
	return w.out.Flush()
}

func (w *jobWriter) step() {
	w.within("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", func() { w.host += w.Fetch + callTime })
	if w.PageableCopy > 0 {
		w.within("cpu_op", "aten::copy_", func() {
			w.queue("cudaMemcpyAsync", "gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", w.PageableCopy, `, "bytes": 100000000`)
		})
	}
	w.multiply(w.Kernels / 2)
	w.thread = 2
	w.within("cpu_op", "autograd::engine::evaluate_function: MmBackward0", func() {
		w.multiply(w.Kernels - w.Kernels/2)
		for range w.AllReduces {
			w.queue("cudaLaunchKernelExC", "kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)", w.AllReduce,
				fmt.Sprintf(`, "Collective name": "allreduce", "In msg nelems": %d, "Out msg nelems": %[1]d, "Group size": %d, "dtype": "Float"`,
					w.Floats, w.WorldSize))
		}
	})
	w.thread = 1
	if w.Synchronizes {
		w.within("cuda_runtime", "cudaStreamSynchronize", func() { w.host = max(w.host+callTime, w.card) })
	}
	w.within("user_annotation", "Optimizer.step#SGD.step", func() { w.host += callTime })
}

func (w *jobWriter) multiply(times int) {
	for range times {
		w.within("cpu_op", "aten::mm", func() {
			w.host += max(w.Launch-callTime, 0)
			w.queue("cudaLaunchKernel", "kernel", GEMM, w.Kernel, `, "registers per thread": 128, "grid": [64, 8, 1], "block": [256, 1, 1]`)
		})
	}
}

// queue makes a call that launches an activity. It blocks while the queue is full, and for a copy.
func (w *jobWriter) queue(call, category, name string, length time.Duration, args string) {
	w.launched++
	called, slot := w.host, &w.starts[w.launched%queueDepth]
	w.host = max(w.host+callTime, *slot)
	*slot = max(w.card, w.host)
	if w.card = *slot + length; category == "gpu_memcpy" {
		w.host = w.card
	}
	correlation := fmt.Sprint(`"correlation": `, w.launched)
	w.event("cuda_runtime", call, 100, w.thread, called, w.host, correlation)
	w.event(category, name, 0, 7, *slot, w.card, correlation+`, "device": 0, "stream": 7`+args)
}

func (w *jobWriter) within(category, name string, body func()) {
	from := w.host
	body()
	w.event(category, name, 100, w.thread, from, w.host, fmt.Sprint(`"External id": `, w.launched))
}

func (w *jobWriter) event(category, name string, pid, thread int, from, to time.Duration, args string) {
	tid := fmt.Sprint(thread)
	if w.Of2021 {
		category, tid = categoriesOf2021[category], fmt.Sprintf(`"%d"`, thread)
	}
	_, _ = fmt.Fprintf(w.out, `%s
  {
    "ph": "X", "cat": %q, "name": %q, "pid": %d, "tid": %s,
    "ts": %d.%03d, "dur": %d.%03d,
    "args": {
      %s
    }
  }`, w.separator, category, name, pid, tid, int64(from/1000), int64(from%1000), int64((to-from)/1000), int64((to-from)%1000), args)
	w.separator = ","
}
