package main

import (
	"fmt"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/dev/bench/stats"
)

// flatRSS allows for the Go heap's own swings.
const flatRSS = 1.1

func (b *bench) growth() error {
	const samples = 100
	turn := max(int(1e6*b.scale)/samples, 1)
	j, err := b.startProfiled(workload{title: "A trivial loop", loop: "trivial", ranks: 1})
	if err != nil {
		return err
	}
	defer j.close()
	h, err := helpersOf(j)
	if err != nil {
		return err
	}
	var rss, descriptors, entries []float64
	var last usage
	start := time.Now()
	for range samples {
		if _, err := j.take(turn); err != nil {
			return err
		}
		if last, err = h.usage(); err != nil {
			return err
		}
		held, err := h.mapEntries()
		if err != nil {
			return err
		}
		rss, descriptors, entries = append(rss, last.rss), append(descriptors, last.descriptors), append(entries, held)
	}
	rate := float64(j.done) / time.Since(start).Seconds()
	if _, err := b.finishProfiled(j, false); err != nil {
		return err
	}

	early := func(values []float64) float64 { return stats.Median(values[samples/5 : 2*samples/5]) }
	late := func(values []float64) float64 { return stats.Median(values[4*samples/5:]) }
	b.page.heading("Growth")
	b.page.text(`The recorder and its GPU sampler over %d steps of a trivial PyTorch loop, %.0f a second, all recorded. Early and
late are medians over the second fifth and the last. Their peak RSS was %s.`, j.done, rate, megabytes(last.peakRSS))
	b.page.table("Resource", "Early", "Late", "Growth allowed", "Target")
	b.page.row("RSS",
		megabytes(early(rss)), megabytes(late(rss)), fmt.Sprintf("%.0f%%", 100*(flatRSS-1)),
		metIf(late(rss) <= flatRSS*early(rss)))
	b.page.row("Descriptors", early(descriptors), late(descriptors), "none", metIf(late(descriptors) <= early(descriptors)))
	b.page.row("BPF map entries", early(entries), late(entries), "none", metIf(late(entries) <= early(entries)))
	return nil
}
