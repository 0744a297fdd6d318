package jobs

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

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

// use is what a job asked for on each node, and the most that it took on any.
type use struct {
	elapsed, limit, memory, memoryUsed *int64
	cpus, cpusUsed                     *float64
	gpus, gpusUsed                     *int32
}

func useOf(rows []Row) use {
	return use{
		elapsed:    most(rows, func(r Row) *int64 { return &r.ElapsedNS }),
		limit:      rows[0].TimeLimitNS,
		memory:     most(rows, func(r Row) *int64 { return r.MemoryBytes }),
		memoryUsed: most(rows, func(r Row) *int64 { return r.MemoryUsedBytes }),
		cpus:       most(rows, func(r Row) *float64 { return r.CPUs }),
		cpusUsed:   most(rows, func(r Row) *float64 { return r.CPUsUsed }),
		gpus:       most(rows, func(r Row) *int32 { return r.GPUs }),
		gpusUsed:   most(rows, func(r Row) *int32 { return r.GPUsUsed }),
	}
}

// Allocation sets what a stored job used against what it asked for. isAlone says that no report follows it.
func Allocation(rows []Row, isAlone bool) *document.Section {
	d, u, widest := new(document.Section), useOf(rows), WithMostNodes(rows)
	state, last := StateOf(rows)
	title := "Job " + widest.JobID
	for _, part := range []struct {
		label string
		value *string
	}{{"named", widest.Name}, {"of", widest.User}, {"account", widest.Account}, {"partition", widest.Partition}} {
		if part.value != nil {
			title += ", " + part.label + " " + *part.value
		}
	}
	d.Headf("%s: %s", title, cmp.Or(state, "ended"))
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
	if part := partlyRecorded(rows); part != nil && part.RecordedNS != nil && state != Running {
		d.Sayf("Only %s of it was recorded on %s.", units.Duration(*part.RecordedNS), part.Node)
	}
	if widest.Bottleneck != nil && isAlone {
		d.Sayf("Bottleneck: %s", *widest.Bottleneck)
	}
	head := "On " + widest.Node
	if len(rows) > 1 {
		head = "The most on any of " + units.Counted(len(rows), "node")
	}
	count := func(n int32) string { return fmt.Sprint(n) }
	table := d.Table("lrr", head, "used", "allocated")
	table.Add("  time", units.Or(u.elapsed, units.Duration), units.Or(u.limit, units.Duration))
	table.Add("  CPUs", units.Or(u.cpusUsed, units.ThreeDigits), units.Or(u.cpus, func(n float64) string { return fmt.Sprintf("%.4g", n) }))
	table.Add("  memory", units.Or(u.memoryUsed, units.Size), units.Or(u.memory, units.Size))
	table.Add("  GPUs", units.Or(u.gpusUsed, count), units.Or(u.gpus, count))
	describeCards(d, rows)
	for _, line := range Advice(rows) {
		d.Sayf("Next time: %s", line)
	}
	return d
}

func partlyRecorded(rows []Row) *Row {
	for i := range rows {
		if !rows[i].IsWhollyRecorded() {
			return &rows[i]
		}
	}
	return nil
}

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
	u, widest := useOf(rows), WithMostNodes(rows)
	has := func(ids ...string) bool {
		return slices.ContainsFunc(widest.Findings, func(id string) bool { return slices.Contains(ids, id) })
	}
	switch state, _ := StateOf(rows); {
	case state == "TIMEOUT" && has("hang"):
		return []string{"it hung before its time ran out, so more time would not help."}
	case state == "TIMEOUT":
		return []string{"ask for more time, or save checkpoints to resume from."}
	case state == "OUT_OF_MEMORY" && has("memory_growth"):
		return []string{"its memory kept growing, so find the leak before asking for more."}
	case state == "OUT_OF_MEMORY":
		return []string{"ask for more memory."}
	case state != "COMPLETED" || *u.elapsed < int64(leastElapsed),
		int(ptr.Deref(widest.Nodes, 0)) > len(rows), partlyRecorded(rows) != nil:
		return nil
	}
	if u.gpus != nil && u.gpusUsed != nil && *u.gpusUsed == 0 {
		lines = append(lines, "ask for no GPU, or check that the code uses one.")
	} else if u.gpus != nil && u.gpusUsed != nil && *u.gpusUsed < *u.gpus {
		lines = append(lines, fmt.Sprintf("ask for %s a node (--gres=gpu:%d), or start a rank on each.", units.Counted(int(*u.gpusUsed), "GPU"), *u.gpusUsed))
	}
	// A job that waits for its data may need the CPUs that it has, for more workers.
	if u.cpus != nil && u.cpusUsed != nil && *u.cpusUsed < spareShare**u.cpus && !has("input_bound", "cpu_starved", "epoch_stalls") {
		if enough := max(math.Ceil(headroom**u.cpusUsed), float64(2*ptr.Deref(u.gpusUsed, 0)), 1); enough < *u.cpus {
			lines = append(lines, fmt.Sprintf("ask for %s a node.", units.Counted(int(enough), "CPU")))
		}
	}
	if u.memory != nil && u.memoryUsed != nil && float64(*u.memoryUsed) < spareShare*float64(*u.memory) && !has("memory_growth") {
		if enough := max(int64(math.Ceil(headroom*float64(*u.memoryUsed)/(1<<30))), 1); enough<<30 < *u.memory {
			lines = append(lines, fmt.Sprintf("ask for %d GiB a node (--mem=%[1]dG), or more if it reads its data from the page cache.", enough))
		}
	}
	if u.limit != nil && float64(*u.elapsed) < spareShare*float64(*u.limit) {
		const quarterHour = 15
		minutes := quarterHour * int64(math.Ceil(headroom*time.Duration(*u.elapsed).Minutes()/quarterHour))
		if minutes*int64(time.Minute) < *u.limit {
			lines = append(lines, fmt.Sprintf("ask for less time (--time=%d:%02d:00), which also lets it start sooner.", minutes/60, minutes%60))
		}
	}
	return lines
}
