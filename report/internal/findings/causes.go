package findings

import (
	"github.com/gpuprof/gpuprof/report/internal/ledger"
)

// cause is the row that makes a finding of one of the ledger's losses.
type cause struct {
	// name is its row in the ledger's table.
	name string
	// share of a step is the least that is reported. Where it is 0, the producer has judged.
	share float64
	// sentence has blanks that fill fills. unpriced stands in where the time was not measured.
	sentence, unpriced string
	// isVague says that a trend in the same time would tell a reader more.
	isVague bool
	// advice is tried in order. The last suits any job.
	advice []advice
}

// advice suits a loss that has its reason, if it has one, in a job that has all that it needs.
type advice struct {
	reason ledger.Reason
	needs  ledger.Features
	text   string
}

const (
	sharedCPUs  = "See what else runs there with `top`, or ask for CPUs that the job need not share."
	lookAtHost  = "See the flame graph of that phase in --format html, or time a suspect with --range."
	checkInputs = "Check for longer inputs on that rank"
	fuse        = "Give the optimizer fused=True."
	foreach     = "Give the optimizer foreach=True."
	keepOnCard  = "That line copies from the host each time. Use a Python number, or make the tensor once and keep it " +
		"on the card, as a module's buffer."
	freezeHeap = "Call gc.freeze() once the model and data are loaded, so that collections skip them. " +
		"If the job calls gc.collect(), call it less often."
)

var commAdvice = []advice{
	{ledger.RanksUnrecorded, 0, "Record every rank, to tell slow communication from a straggler."},
	{ledger.RanksLeftOut, 0, "Report on all ranks and steps, to tell slow communication from a straggler."},
	{ledger.Pipeline, 0, "If these are a pipeline's stages, balance them, or give a step more micro-batches."},
	{ledger.TinyCollectives, 0,
		"Combine them: reduce one flat tensor rather than many, and look for SyncBatchNorm or metrics that reduce."},
	{ledger.UnevenWork, 0, "Even out the ranks' work in each step, as by batching inputs of similar length. " +
		"A faster network would gain little."},
	{ledger.Gradients, ledger.DDP,
		"Exchange gradients less often, with a larger batch or by accumulating under no_sync(), or exchange in bf16."},
	{ledger.Gradients, 0, "Give each rank more work for each exchange, as with a larger batch, or exchange in bf16."},
	{ledger.Shards, 0, "Give each card a larger batch, prefetch the next layer's shards, or shard over fewer ranks."},
	{"", ledger.PyTorch, "Start it with async_op=True and compute meanwhile, or give each card more work a step."},
	{"", 0, "Compute while it runs, or give each card more work a step."},
}

// causes has a row for each cause that a producer gives, by its finding's id.
var causes = map[string]cause{
	"input_bound": {
		name: "waiting for data", share: 0.15, sentence: "Input-bound: waiting for batches costs {cost}.",
		advice: []advice{
			{ledger.NoWorkers, ledger.DataLoader, "Give the DataLoader workers, with num_workers.{or faster}"},
			{ledger.FewCPUs, ledger.Slurm, "Ask for more CPUs (--cpus-per-task), or prepare the data ahead of time.{or faster}"},
			{ledger.FewCPUs, 0, "Give the job more CPUs, or prepare the data ahead of time.{or faster}"},
			{ledger.SharedCPUs, 0, sharedCPUs + "{or faster}"},
			{ledger.SlowDisk, 0,
				"Copy the data to a faster local disk, or pack it into large files that are read in order.{or faster}"},
			{ledger.Prefetched, ledger.DataLoader,
				"Make batches faster than steps use them: give the loader more workers, or make its dataset quicker."},
			{ledger.Prefetched, 0, "Make batches faster than steps use them, in more threads or processes."},
			{ledger.BetweenCalls, 0,
				"Make batches ahead of time in a thread, and read results less often, so that the device works meanwhile."},
			{"", ledger.DataLoader, "Raise the DataLoader's num_workers.{or faster}"},
			{"", 0, "Make batches ahead of time, in other threads or processes.{or faster}"},
		},
	},
	"epoch_stalls": {
		name: "starting epochs", share: 0.1, sentence: "Each epoch starts with a stall{detail}, which is {share} of the time.",
		advice: []advice{
			{ledger.Restarted, ledger.DataLoader, "Give the DataLoader persistent_workers=True."},
			{ledger.SlowStart, 0,
				"Speed up what the sampler or the dataset does at the start of an epoch, or make epochs longer."},
			{"", ledger.DataLoader, "If the DataLoader has workers, give it persistent_workers=True. " +
				"Otherwise look at what its sampler does for each epoch."},
			{"", 0, "Speed up what happens at the start of an epoch, or make epochs longer."},
		},
	},
	"slow_code": {
		name: "slow code", share: 0.15, sentence: "{where} takes {cost}.", isVague: true,
		advice: []advice{
			{ledger.Queue, 0,
				"It waits for another thread or process. Make that quicker, start it earlier, or run more of them."},
			{ledger.Unknown, 0, "Make that line quicker, or run it less often."},
			{ledger.MayLoad, ledger.PyTorch, "If it makes batches, move it to a DataLoader's workers. " +
				"Otherwise do it less often, or off the training thread."},
			{"", 0, "Do it less often, or move it off the training thread."},
		},
	},
	"gc_pauses": {
		name: "garbage collection", share: 0.05, sentence: "Python's garbage collector takes {cost}.",
		advice: []advice{
			{"", ledger.ManyRanks, freezeHeap +
				" Ranks wait for each other's pauses, so use gc.disable() and collect on every rank at the same step."},
			{"", 0, freezeHeap},
		},
	},
	"recompiles": {
		name: "compiling", share: 0.05, sentence: "Compiling again after warm-up takes {run}, or {share} of the steady steps.",
		advice: []advice{
			{"", ledger.JAX, "Run with JAX_LOG_COMPILES=1 to see what changes. If it is a shape, pad to a few sizes."},
			{"", ledger.PyTorch, "Run with TORCH_LOGS=recompiles to see what changes. " +
				"If it is a shape, pad to a few sizes or compile with dynamic=True."},
			{"", 0, "Find what changes between those steps. If it is a shape, pad to a few sizes."},
		},
	},
	"stall": {
		name: "one-off stalls", share: 0.1, sentence: "{subject}.",
		advice: []advice{
			{ledger.Periodic, 0, "Find what the job does at those steps, and do it less often or more quickly."},
			{"", 0, "Look in the job's log for what happened then. It matters only if it recurs in a longer run."},
		},
	},
	"checkpoint_stalls": {
		name: "checkpoints", share: 0.1,
		sentence: "Checkpoints hold up training for {run}, or {share} of the time after warm-up.",
		advice: []advice{
			{"", ledger.PyTorch, "Save less often, or in the background with torch.distributed.checkpoint.async_save."},
			{"", 0, "Save less often, or in the background."},
		},
	},
	"cpu_starved": {
		name: "waiting for CPUs", share: 0.3, sentence: "The job waits for CPUs, which costs {cost}.",
		advice: []advice{
			{ledger.Quota, ledger.Workers, "Raise the CPU limit, or set OMP_NUM_THREADS and num_workers to fit it."},
			{ledger.Quota, 0, "Raise the CPU limit, or run only as many threads as fit it."},
			{ledger.ManyThreads, ledger.Workers, "The job has more threads than CPUs. " +
				"Set OMP_NUM_THREADS to one rank's CPUs minus its loader's workers, or ask for more CPUs."},
			{ledger.ManyThreads, 0,
				"The job has more threads than CPUs. Run fewer, as with OMP_NUM_THREADS, or ask for more CPUs."},
			{"", 0, sharedCPUs},
		},
	},
	"too_many_syncs": {
		name: "synchronizes", share: 0.15, sentence: "Too many synchronizes: the cards are idle for {cost}.",
		advice: []advice{
			{ledger.CountersOnCard, ledger.PyTorch,
				`Load the optimizer's checkpoint with map_location="cpu", which leaves its counters there.`},
			{ledger.SmallCopies, 0, keepOnCard},
			{ledger.BlockingCopy, ledger.PyTorch, "Copy with non_blocking=True. The source is pinned already."},
			{ledger.EachMicroBatch, ledger.PyTorch,
				"Add up the detached losses on the card, and call .item() on their sum once a step, or less often."},
			{ledger.InModel, ledger.PyTorch, "Keep that line's values on the card. A boolean mask, nonzero(), .item() " +
				"and an `if` on a tensor all wait for it, and torch.where or masked_fill does not."},
			{ledger.ManyReads, ledger.PyTorch, "Join the values on the card with torch.stack, and read them with one .tolist()."},
			{"", 0, "Read results from the card less often, and several at a time."},
		},
	},
	"launch_bound": {
		name: "launching kernels", share: 0.3, sentence: "Launch-bound{detail}, for {cost}.",
		advice: []advice{
			{ledger.CanFuse, ledger.PyTorch, fuse},
			{ledger.CanForeach, ledger.PyTorch, foreach},
			{ledger.OwnOptimizer, ledger.PyTorch,
				"Update all tensors at once with the torch._foreach functions, or use an optimizer that has fused=True."},
			{ledger.OutsideModel, ledger.PyTorch,
				"Do that less often, or for all tensors at once with a function such as torch._foreach_lerp_."},
			{"", ledger.Eager,
				`Try torch.compile(mode="reduce-overhead") for fewer launches, or a larger batch for longer kernels.`},
			{"", ledger.Ungraphed, "Try CUDA graphs for fewer launches, or a larger batch for longer kernels."},
			{"", 0, "Bring more of the step into its CUDA graphs, or try a larger batch for longer kernels."},
		},
	},
	"host_bound": {
		name: "waiting for the host", share: 0.3, sentence: "The cards wait for the host for {cost}.", isVague: true,
		advice: []advice{
			{ledger.BetweenCalls, 0, "Give each call more work, with a larger batch, or jit a function of plain arrays."},
			{"", ledger.Stacks, lookAtHost},
			{"", 0, "Look at what the host does in that phase, or time a suspect with --range."},
		},
	},
	"pageable_copies": {
		name: "pageable copies", share: 0.1, sentence: "Copies from pageable memory cost {cost}.",
		advice: []advice{
			{ledger.SmallCopies, 0, keepOnCard},
			{ledger.NotReallyPinned, ledger.DataLoader, "Copy the loader's own tensors with non_blocking=True, and convert " +
				"them on the card. A batch of your own class is pinned only if it has a pin_memory() method."},
			{"", ledger.UnpinnedLoader,
				"Give the DataLoader pin_memory=True, copy with non_blocking=True, and make small tensors on the card."},
			{"", ledger.PyTorch, "Copy from pinned tensors with non_blocking=True, and make small tensors on the card."},
			{"", 0, "Copy from pinned memory, and make small arrays on the card."},
		},
	},
	"allocator_churn": {
		name: "the allocator", share: 0.05, sentence: "Freeing and reallocating GPU memory costs {cost}.",
		advice: []advice{
			{ledger.Retries, ledger.PyTorch,
				"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that blocks of changing sizes can share memory."},
			{ledger.LibraryEmpties, ledger.PyTorch,
				"Turn off the option that has the library call empty_cache(), such as the Trainer's torch_empty_cache_steps."},
			{ledger.RetriesThoughExpandable, 0, "The card is nearly full, so use a smaller batch."},
			{"", ledger.PyTorch, "Remove the call of torch.cuda.empty_cache(). The allocator reuses cached memory by itself."},
			{"", 0, "Keep the memory from one step to the next."},
		},
	},
	"debug_setting": {
		name: "a debug setting", sentence: "{subject} is on, and costs {cost}.", unpriced: "{subject} is on.",
		advice: []advice{
			{ledger.Anomalies, ledger.PyTorch, "Remove set_detect_anomaly(True) or detect_anomaly, unless you are debugging."},
			{"", 0, "Unset it, in the job's environment or its script, unless you are debugging."},
		},
	},
	"cudnn_search": {
		name: "cuDNN's searches", share: 0.1, sentence: "cudnn.benchmark's searches cost {cost}.",
		advice: []advice{
			{"", ledger.PyTorch, "Set torch.backends.cudnn.benchmark = False, or pad the inputs to a few sizes."},
			{"", 0, "Pad the inputs to a few sizes."},
		},
	},
	"no_tensor_cores": {
		name: "full precision", share: 0.15, sentence: "Matrix work uses no tensor cores, for {cost}.",
		advice: []advice{
			{ledger.OnlyFP16, ledger.PyTorch, "Run forward under torch.autocast with float16, and use a GradScaler."},
			{ledger.Overridden, 0, "Unset NVIDIA_TF32_OVERRIDE and allow TF32, or train in bf16."},
			{ledger.Convolutions, ledger.PyTorch,
				"Allow TF32 with torch.backends.cudnn.allow_tf32 = True, or run forward under torch.autocast in bf16."},
			{"", ledger.PyTorch,
				`Allow TF32 with torch.set_float32_matmul_precision("high"), or run forward under torch.autocast in bf16.`},
			{"", 0, "Allow TF32, or train in bf16."},
		},
	},
	"costly_optimizer": {
		name: "the optimizer", share: ledger.CostlyOptimizerShare, sentence: "The optimizer takes the card {cost}.",
		advice: []advice{
			{ledger.CanFuse, ledger.PyTorch, fuse + " It then reads and writes each tensor once."},
			{"", 0, "Update less often, with a larger batch or by accumulating gradients, or use a cheaper optimizer."},
		},
	},
	"exposed_copies": {
		name: "copies", share: 0.1, sentence: "Copies that no compute hides cost {cost}.",
		advice: []advice{{"", 0, "Copy less, or copy on a stream of its own while the card computes."}},
	},
	"untraced_work": {
		name: "untraced work", share: 0.1, sentence: "Work is queued, but none is seen to run, for {cost}.",
		advice: []advice{
			{"", 0, "Look at a step with `nsys profile --cuda-graph-trace=node`, and for other processes in `nvidia-smi`."},
		},
	},
	"tiny_kernels": {
		name: "tiny kernels", share: 0.1, sentence: "Tiny kernels and the gaps between them cost {cost}.",
		advice: []advice{
			{"", ledger.Eager, "Fuse them with torch.compile, and give the optimizer fused=True or foreach=True."},
			{"", ledger.PyTorch, "Give the optimizer fused=True or foreach=True, and look for breaks in the graph."},
			{"", 0, "Fuse them into fewer kernels."},
		},
	},
	"low_work": {
		name: "empty SMs", share: 0.1, sentence: "Busy with little work: empty SMs cost {cost}.",
		advice: []advice{
			{ledger.Collectives, 0,
				"Try a larger batch for each card: kernels fill it better, and gradients are exchanged less often."},
			{"", 0, "Try a larger batch for each card, so that a kernel fills it."},
		},
	},
	"throttled": {
		name: "a throttled card", sentence: "Card {subject} is throttled, which costs {cost}.",
		unpriced: "Card {subject} is throttled.",
		advice: []advice{
			{ledger.HotOrPower, 0, "Have the node's cooling and power supply checked, or leave the node out."},
			{ledger.PowerBrake, 0, "Have the node's power supply checked, or leave the node out."},
			{ledger.PowerCap, 0, "Ask whether its power limit was lowered: `nvidia-smi -q -d POWER` shows the default."},
			{ledger.FixedClocks, 0, "Ask for its clocks to be reset, with `nvidia-smi -rac` or `-rgc`."},
			{"", 0, "Have that card's cooling checked, or leave its node out."},
		},
	},
	"exposed_comm": {
		name: "communication", share: 0.25, sentence: "Communication that no compute hides costs {cost}.", advice: commAdvice,
	},
	"comm_bound": {
		name: "communication", share: 0.25, sentence: "Waiting on communication costs {cost}.", advice: commAdvice,
	},
	"straggler": {
		name: "a slow rank", sentence: "{subject} is a straggler: it costs the others {time}.",
		unpriced: "{subject} is a straggler.",
		advice: []advice{
			{ledger.SlowLoading, ledger.Workers, "Check its loader workers' CPUs, and its node's path to the data."},
			{ledger.SlowLoading, 0, "Check its CPUs, and its node's path to the data."},
			{ledger.SlowPass, 0, checkInputs + ", and for other work on its CPUs."},
			{ledger.SlowKernels, 0, checkInputs + ". If they are alike, check its card's clock and cooling."},
			{ledger.SlowOptimizer, 0, "Check whether it holds more of the optimizer's state, and for other work on its CPUs."},
			{ledger.SlowCard, 0, "Check that card's cooling and power limit, or leave its node out."},
			{ledger.Asleep, 0, "That line waits rather than computes, so look at what it waits for on that rank, " +
				"such as a disk or the network."},
			{"", 0, "Look for logging or other work that only this rank does."},
		},
	},
	"uneven_ranks": {
		name: "ranks that pause", sentence: "Ranks pause in turn, and all wait for each pause: {time}.",
		advice: []advice{
			{"", 0, "Give the ranks batches of similar size, and have them log and collect garbage at the same steps."},
		},
	},
}
