package demo

import (
	"bytes"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/devicetime"
	"github.com/gpuprof/gpuprof/tracer/internal/kineto"
	"github.com/gpuprof/gpuprof/tracer/internal/pyhook"
	"github.com/gpuprof/gpuprof/tracer/median"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// The job is run as with --capture 20:23.
const (
	firstCaptured, capturedSteps = 20, 3
	capturePause                 = 120 * time.Millisecond
)

const (
	computeStream, ncclStream = 7, 20
	launchTime                = 4 * time.Microsecond
)

// operation is an operator, and the kernel that it launches.
type operation struct {
	operator, kernel string
	// weight is its kernel's length, against those of the others in its pass.
	weight float64
}

var (
	forwardOperations = []operation{
		{"aten::cudnn_convolution", "simulated_fprop_implicit_gemm_bf16f32", 5},
		{"aten::cudnn_batch_norm", "simulated_batch_norm_forward", 2},
		{"aten::relu_", "simulated_elementwise_relu", 1},
	}
	backwardOperations = []operation{
		{"aten::convolution_backward", "simulated_dgrad_implicit_gemm_bf16f32", 5},
		{"aten::convolution_backward", "simulated_wgrad_implicit_gemm_bf16f32", 6},
		{"aten::cudnn_batch_norm_backward", "simulated_batch_norm_backward", 3},
		{"aten::threshold_backward", "simulated_elementwise_relu_backward", 1},
	}
	updateOperations = []operation{{"aten::_foreach_add_", "simulated_multi_tensor_apply", 1}}
)

// profiler writes a rank's trace as torch.profiler would. A nil one does nothing.
type profiler struct {
	pid         int32
	text        bytes.Buffer
	correlation int
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (p *profiler) event(category, name string, from, to time.Duration, args string) {
	if p != nil {
		fmt.Fprintf(&p.text, `{"ph":"X","cat":%q,"name":%q,"pid":%d,"tid":%[3]d,"ts":%.3f,"dur":%.3f,"args":{%s}},`,
			category, name, p.pid, microseconds(from), microseconds(to-from), args)
	}
}

// launch writes a call to CUDA, and gives the arguments that join it to what it launches.
func (p *profiler) launch(operator, call string, at time.Duration, stream int) (args string) {
	if p == nil {
		return ""
	}
	p.correlation++
	args = fmt.Sprintf(`"correlation":%d,"device":0,"stream":%d`, p.correlation, stream)
	p.event("cpu_op", operator, at, at+2*launchTime, "")
	p.event("cuda_runtime", call, at+launchTime/2, at+launchTime*3/2, args)
	return args
}

// kernels spreads a run's launches evenly over the host's time, and its kernels over the card's.
func (p *profiler) kernels(k kernels, host, card [2]time.Duration, running time.Duration) {
	if p == nil {
		return
	}
	all := lo.Times(k.count, func(i int) operation { return k.operations[i%len(k.operations)] })
	total := lo.SumBy(all, func(op operation) float64 { return op.weight })
	end, gap := card[0], (card[1]-card[0]-running)/time.Duration(k.count)
	for i, op := range all {
		args := p.launch(op.operator, "cudaLaunchKernel", host[0]+scale(host[1]-host[0], float64(i)/float64(k.count)), computeStream)
		start := end + gap
		end = start + scale(running, op.weight/total)
		p.event("kernel", op.kernel, start, end, args)
	}
}

func (p *profiler) copied(name string, called, end, length time.Duration, size int64) {
	args := p.launch("aten::copy_", "cudaMemcpyAsync", called, computeStream)
	p.event("gpu_memcpy", name, end-length, end, fmt.Sprintf(`%s,"bytes":%d`, args, size))
}

func (p *profiler) allReduce(called, from, to time.Duration) {
	args := p.launch("c10d::allreduce_", "cudaLaunchKernelExC", called, ncclStream)
	p.event("kernel", "ncclDevKernel_AllReduce_Sum_f32_simulated", from, to, fmt.Sprintf(
		`%s,"Collective name":"allreduce","In msg nelems":%d,"dtype":"Float","Group size":%d`, args, bucketBytes/4, worldSize))
}

// betweenSteps does what the Python hook does there.
func (j *job) betweenSteps() {
	for _, r := range j.ranks {
		if j.steps == firstCaptured {
			r.profiler = &profiler{pid: r.PID}
		}
		r.profiler.event("cpu_op", devicetime.StepMark, r.now, r.now, "")
		if j.steps != firstCaptured+capturedSteps {
			continue
		}
		r.spend(capturePause)
		const file = `{"deviceProperties":[{"id":0,"name":%q}],"traceEvents":[%s]}`
		r.saved, r.savedAt, r.profiler = fmt.Appendf(nil, file, cardName, &r.profiler.text), r.now, nil
	}
}

// readTraces puts the simulated traces through the reader and the analysis that real ones get.
func (j *job) readTraces(rows *trace.Rows) {
	for _, r := range j.ranks {
		if r.saved == nil || r.savedAt > j.now {
			continue
		}
		analysis := devicetime.Analyse(lo.Must(kineto.Read(bytes.NewReader(r.saved))))
		place := devicetime.Place{Process: r.Process, Epoch: j.start, FirstStep: firstCaptured}
		for batch := range analysis.Batches() {
			rows.Append(analysis.CaptureRows(place, batch))
		}
		j.captures, r.saved = append(j.captures, analysis.Summarise(place)), nil
	}
}

// noteStep flags one in which the profiler runs or stops, and keeps those on either side to compare.
func (j *job) noteStep(step *trace.Step) {
	switch {
	case step.Kind != trace.Train:
	case step.Step < firstCaptured:
		j.before = append(j.before, step.DurationNS)
	case step.Step <= firstCaptured+capturedSteps:
		step.Profiled = new(trace.Captured)
	case len(j.after) < len(j.before):
		j.after = append(j.after, step.DurationNS)
	}
}

func (j *job) describeCaptures(m *trace.Manifest) {
	for _, part := range j.captures {
		c := trace.Capture{Trigger: pyhook.ByFlag, PauseNS: new(int64(capturePause))}
		c.StepBeforeNS = new(median.High(j.before))
		if len(j.after) > 0 {
			c.StepAfterNS = new(median.High(j.after))
		}
		part.Describe(&c, m)
		m.Captures = append(m.Captures, c)
	}
}
