package main

import (
	"path/filepath"
	"strconv"

	"github.com/samber/lo"
)

// These are the builds of the stand-in libcuda, by how a probe gets past a function's first instruction.
const (
	emulated = "emulated"
	// A function that opens with no push or branch, such as one that first makes room on the stack.
	stepped = "single-stepped"
)

type workload struct {
	name, title string
	// loop is one of torch_loops.py's. Without one, the job is launch_turns.c.
	loop string
	// isDistributed has torchrun start a node's worth of ranks.
	isDistributed bool
	// cuda names a build if the job launches, which it then does too often for exact counts.
	cuda string
	// isOnCard has PyTorch's CUDA build run the loop, on the simulated card.
	isOnCard bool
	// turn is how many steps or launches make a turn: few, so that both sides see the same noise.
	turn int
	// Each of so many pairs of processes takes turns for so many seconds.
	pairs, seconds int
}

func onlyLaunching(name, cuda string) workload {
	return workload{name: name, title: "Launches only, " + cuda, cuda: cuda, turn: 4000, pairs: 3, seconds: 3}
}

var (
	emulatedLaunches, steppedLaunches = onlyLaunching("emulated", emulated), onlyLaunching("stepped", stepped)

	shortSteps = workload{name: "short", title: "Short steps", loop: "short_steps", turn: 10, pairs: 4, seconds: 4}
	eightRanks = workload{
		name:          "ranks",
		title:         "8 ranks, DDP and launches",
		loop:          "ranks",
		isDistributed: true,
		cuda:          stepped,
		turn:          1,
		pairs:         2,
		seconds:       8,
	}

	workloads = []workload{
		shortSteps,
		{name: "long", title: "Long steps", loop: "long_steps", turn: 1, pairs: 3, seconds: 6},
		emulatedLaunches,
		steppedLaunches,
		{name: "fsdp", title: "FSDP2, 32 layers", loop: "fsdp", turn: 1, pairs: 3, seconds: 6},
		{name: "fsdp-long", title: "FSDP2, 32 layers, large batch", loop: "fsdp_long", turn: 1, pairs: 3, seconds: 10},
		eightRanks,
	}
)

func (w workload) ranks() int     { return lo.Ternary(w.isDistributed, ranksANode, 1) }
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
	if w.isDistributed {
		argv = append(argv, "-m", "torch.distributed.run", "--nproc-per-node", strconv.Itoa(ranksANode),
			"--monitor-interval", "1", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0",
			"--local-addr", "127.0.0.1")
	}
	return append(argv, b.path("workloads/torch_turns.py"), w.loop)
}
