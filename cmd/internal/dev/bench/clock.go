package main

import "time"

// The host sets the pace of the first two, so all that the clock costs it is seen.
var clockWorkloads = []workload{
	{name: "card-short", title: "Launch-bound, few layers", loop: "card_short", turn: 10},
	{name: "card-deep", title: "Launch-bound, many layers", loop: "card_deep", turn: 2},
	{name: "card-bound", title: "GPU-bound, reading each loss", loop: "card_bound", turn: 1},
}

func (b *bench) clock() {
	b.page.heading("The GPU's clock")
	b.page.text("Real PyTorch on the simulated card, whose driver's calls do not cost what NVIDIA's do.")
	b.slowdownTable()
	entrants := []contender{
		{name: noiseFloor, title: "bare again"},
		{
			name: "off", title: "the hook, --device-timing off", isGpuprof: true,
			arrange: profiledWith("--probes", "python", "--device-timing", "off"),
		},
		{name: subject, title: "the hook", isGpuprof: true, isJudged: true, arrange: profiledWith("--probes", "python")},
	}
	for _, w := range clockWorkloads {
		w.isOnCard, w.ranks, w.pairs, w.bout = true, 1, 5, 4*time.Second
		b.slowdownRows(w, entrants, b.compete(w, entrants))
	}
}
