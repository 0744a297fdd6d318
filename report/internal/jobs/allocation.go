package jobs

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

const (
	// Asking for less is advised where under spareShare was used, and with headroom over that.
	spareShare, headroom = 0.5, 1.5
	// A shorter job says too little of what its like would need.
	leastElapsed = time.Minute
)

// most gives a figure's highest value on any node, since every node gets the same request. It is nil unless all have it.
func most[T stats.Number](rows []Row, figure func(Row) *T) (top *T) {
	for _, row := range rows {
		value := figure(row)
		if value == nil {
			return nil
		}
		top = new(max(*value, ptr.Deref(top, 0)))
	}
	return top
}

// peakOf has what a job asked for on each node, and the most that it took on any.
func peakOf(rows []Row) Row {
	return Row{
		ElapsedNS:       *most(rows, func(r Row) *int64 { return &r.ElapsedNS }),
		TimeLimitNS:     rows[0].TimeLimitNS,
		MemoryBytes:     most(rows, func(r Row) *int64 { return r.MemoryBytes }),
		MemoryUsedBytes: most(rows, func(r Row) *int64 { return r.MemoryUsedBytes }),
		CPUs:            most(rows, func(r Row) *float64 { return r.CPUs }),
		CPUsUsed:        most(rows, func(r Row) *float64 { return r.CPUsUsed }),
		GPUs:            most(rows, func(r Row) *int32 { return r.GPUs }),
		GPUsUsed:        most(rows, func(r Row) *int32 { return r.GPUsUsed }),

		GPUMemoryBytes:       most(rows, func(r Row) *int64 { return r.GPUMemoryBytes }),
		GPUMemoryNeededBytes: most(rows, func(r Row) *int64 { return r.GPUMemoryNeededBytes }),
	}
}

// Allocation sets what a stored job used against what it asked for. isAlone says that no report follows it.
func Allocation(rows []Row, isAlone bool) *document.Section {
	d, u, widest := new(document.Section), peakOf(rows), WithMostNodes(rows)
	state, last := StateOf(rows)
	d.Headf("Job %s%s%s%s%s: %s", widest.JobID, units.Labelled("named", widest.Name), units.Labelled("of", widest.User),
		units.Labelled("account", widest.Account), units.Labelled("partition", widest.Partition),
		cmp.Or(state, "ended"))
	if code := ptr.Deref(widest.ExitCode, "0:0"); code != "0:0" {
		d.Sayf("Its exit code and signal were %s.", code)
	}
	if state == Running && time.Since(last) > QuietAfter {
		d.Sayf("Its nodes have been silent for %s, so it may have ended.", units.Duration(int64(time.Since(last))))
	} else if state == Running {
		d.Sayf("Its use is as of %s ago.", units.Duration(int64(max(time.Since(last), 0).Truncate(time.Second))))
	}
	if nodes := ptr.Deref(widest.Nodes, 0); int(nodes) > len(rows) {
		d.Sayf("The store has %d of its %d nodes.", len(rows), nodes)
	}
	if part, isPart := lo.Find(rows, isPartlyRecorded); isPart && part.RecordedNS != nil && state != Running {
		d.Sayf("Only %s of it was recorded on %s.", units.Duration(*part.RecordedNS), part.Node)
	}
	if widest.Bottleneck != nil && isAlone {
		d.Sayf("Bottleneck: %s", *widest.Bottleneck)
	}
	head := lo.Ternary(len(rows) > 1, "The most on any of "+units.Counted(len(rows), "node"), "On "+widest.Node)
	table := d.Table("lrr", head, "used", "allocated")
	table.Add("  time", units.Duration(u.ElapsedNS), units.Or(u.TimeLimitNS, units.Duration))
	table.Add("  CPUs", units.Or(u.CPUsUsed, units.ThreeDigits), units.Or(u.CPUs, units.Short))
	table.Add("  memory", units.Or(u.MemoryUsedBytes, units.Size), units.Or(u.MemoryBytes, units.Size))
	table.Add("  GPUs", units.Or(u.GPUsUsed, units.Plain), units.Or(u.GPUs, units.Plain))
	if needed := u.GPUMemoryNeededBytes; needed != nil {
		table.Add("  GPU memory", units.Size(*needed), units.Or(u.GPUMemoryBytes, units.Size))
	}
	describeCards(d, rows)
	for _, line := range Advice(rows) {
		d.Sayf("Next time: %s", line)
	}
	return d
}

func isPartlyRecorded(r Row) bool { return !r.IsWhollyRecorded() }

func describeCards(d *document.Section, rows []Row) {
	hours := stats.SumOf(rows, func(r Row) *float64 { return r.GPUHours })
	if hours == nil {
		return
	}
	parts := []string{units.Hours(*hours) + " GPU-hours"}
	mean := func(label string, figure func(Row) *float64) {
		if most(rows, figure) != nil {
			parts = append(parts, label+" "+units.Percent(*stats.MeanOf(rows, figure)))
		}
	}
	mean("busy", func(r Row) *float64 { return r.BusyPct })
	mean("work (SM active)", func(r Row) *float64 { return r.SMActivePct })
	if energy := stats.SumOf(rows, func(r Row) *float64 { return r.EnergyJ }); energy != nil {
		parts = append(parts, units.ThreeDigits(*energy/3.6e6)+" kWh")
	}
	d.Sayf("%s.", strings.Join(parts, ", "))
}

// Advice says what to ask for next time. It goes only by a job that ran to its end, or that a limit stopped.
func Advice(rows []Row) (lines []string) {
	u, widest := peakOf(rows), WithMostNodes(rows)
	has := func(ids ...string) bool { return lo.Some(widest.Findings, ids) }
	switch state, _ := StateOf(rows); {
	case state == "TIMEOUT" && has("hang"):
		return []string{"it hung before its time ran out, so more time would not help."}
	case state == "TIMEOUT":
		return []string{"ask for more time, or save checkpoints to resume from."}
	case state == "OUT_OF_MEMORY" && has("memory_growth"):
		return []string{"its memory kept growing, so find the leak before asking for more."}
	case state == "OUT_OF_MEMORY":
		return []string{"ask for more memory."}
	case state != "COMPLETED" || u.ElapsedNS < int64(leastElapsed),
		int(ptr.Deref(widest.Nodes, 0)) > len(rows), slices.ContainsFunc(rows, isPartlyRecorded):
		return nil
	}
	if u.GPUs != nil && u.GPUsUsed != nil && *u.GPUsUsed == 0 {
		lines = append(lines, "ask for no GPU, or check that the code uses one.")
	} else if u.GPUs != nil && u.GPUsUsed != nil && *u.GPUsUsed < *u.GPUs {
		lines = append(lines, fmt.Sprintf("ask for %s a node (--gres=gpu:%d), or start a rank on each.",
			units.Counted(int(*u.GPUsUsed), "GPU"), *u.GPUsUsed))
	}
	if line := smallerCard(rows); line != "" && ptr.Deref(u.GPUsUsed, 1) > 0 && !has("memory_growth") {
		lines = append(lines, line)
	}
	// A job that waits for its data may need the CPUs that it has, for more workers.
	mayNeedThem := has("input_bound", "cpu_starved", "epoch_stalls")
	if u.CPUs != nil && u.CPUsUsed != nil && *u.CPUsUsed < spareShare**u.CPUs && !mayNeedThem {
		if enough := max(math.Ceil(headroom**u.CPUsUsed), float64(2*ptr.Deref(u.GPUsUsed, 0)), 1); enough < *u.CPUs {
			lines = append(lines, fmt.Sprintf("ask for %s a node.", units.Counted(int(enough), "CPU")))
		}
	}
	had, used := u.MemoryBytes, u.MemoryUsedBytes
	if had != nil && used != nil && float64(*used) < spareShare*float64(*had) && !has("memory_growth") {
		if enough := max(int64(math.Ceil(headroom*float64(*used)/(1<<30))), 1); enough<<30 < *had {
			lines = append(lines, fmt.Sprintf("ask for %d GiB a node (--mem=%[1]dG), or more if it reads its data from the page cache.", enough))
		}
	}
	if u.TimeLimitNS != nil && float64(u.ElapsedNS) < spareShare*float64(*u.TimeLimitNS) {
		const quarterHour = 15
		minutes := quarterHour * int64(math.Ceil(headroom*time.Duration(u.ElapsedNS).Minutes()/quarterHour))
		if minutes*int64(time.Minute) < *u.TimeLimitNS {
			lines = append(lines, fmt.Sprintf("ask for less time (--time=%d:%02d:00), which also lets it start sooner.", minutes/60, minutes%60))
		}
	}
	return lines
}
