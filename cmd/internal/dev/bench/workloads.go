package main

import (
	"path/filepath"
	"strconv"
	"time"
)

// standIn is a build of the stand-in libcuda, by how a probe gets past the first instruction.
type standIn string

const (
	emulated standIn = "emulated"
	// A function that opens with no push or branch, such as one that first makes room on the stack.
	stepped standIn = "single-stepped"
)

type workload struct {
	name, title string
	// loop is one of torch_loops.py's. Without one, the job is launch_turns.c.
	loop  string
	ranks int
	// cuda is set if the job launches, and then always too often for exact counts.
	cuda standIn
	// isOnCard has PyTorch's CUDA build run the loop, on the simulated card.
	isOnCard bool
	// turn is how many steps or launches make a turn: few, so that both sides see the same noise.
	turn int
	// Each of so many pairs of processes takes turns for a bout.
	pairs int
	bout  time.Duration
}

func onlyLaunching(name string, cuda standIn) workload {
	title := "Launches only, " + string(cuda)
	return workload{name: name, title: title, ranks: 1, cuda: cuda, turn: 4000, pairs: 3, bout: 3 * time.Second}
}

var (
	emulatedLaunches, steppedLaunches = onlyLaunching("emulated", emulated), onlyLaunching("stepped", stepped)

	eightRanks = workload{
		name:  "ranks",
		title: "8 ranks, DDP and launches",
		loop:  "ranks",
		ranks: 8,
		cuda:  stepped,
		turn:  1,
		pairs: 2,
		bout:  8 * time.Second,
	}

	launchWorkloads = []workload{emulatedLaunches, steppedLaunches}

	workloads = []workload{
		{name: "short", title: "PyTorch, short steps", loop: "short_steps", ranks: 1, turn: 10, pairs: 4, bout: 4 * time.Second},
		{name: "long", title: "PyTorch, long steps", loop: "long_steps", ranks: 1, turn: 1, pairs: 3, bout: 6 * time.Second},
		emulatedLaunches,
		steppedLaunches,
		{name: "fsdp", title: "FSDP2, 32 layers", loop: "fsdp", ranks: 1, turn: 1, pairs: 3, bout: 6 * time.Second},
		{name: "fsdp-long", title: "FSDP2, 32 layers, large batch", loop: "fsdp_long", ranks: 1, turn: 1, pairs: 3, bout: 10 * time.Second},
		eightRanks,
	}
)

func (w workload) trains() bool   { return w.loop != "" }
func (w workload) launches() bool { return w.cuda != "" }

func (b *bench) commandLine(w workload) []string {
	// Processes with different address layouts differ in speed for life.
	argv := []string{"setarch", "-R"}
	if !w.trains() {
		return append(argv, b.path("launch_turns"))
	}
	if w.isOnCard {
		argv = append(argv, filepath.Join(b.card, "with-card"), filepath.Join(b.card, "python"))
	} else {
		argv = append(argv, b.python)
	}
	if w.ranks > 1 {
		argv = append(argv, "-m", "torch.distributed.run", "--nproc-per-node", strconv.Itoa(w.ranks), "--monitor-interval", "1",
			"--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1")
	}
	return append(argv, b.path("workloads/torch_turns.py"), w.loop)
}
