package main

import (
	"fmt"
	"time"
)

// flatRSS allows for the Go heap's own swings.
const flatRSS = 1.1

func (b *bench) growth() {
	const samples = 100
	turn := max(int(1e6*b.scale)/samples, 1)
	j := b.startProfiled(workload{title: "A trivial loop", loop: "trivial", ranks: 1})
	defer j.close()
	h := helpersOf(j)
	var rss, descriptors, entries []float64
	var last usage
	start := time.Now()
	for range samples {
		j.take(turn)
		last = h.usage()
		rss, descriptors = append(rss, last.rss), append(descriptors, last.descriptors)
		entries = append(entries, h.mapEntries())
	}
	rate := float64(j.done) / time.Since(start).Seconds()
	b.finishProfiled(j, false)

	early := func(values []float64) float64 { return medianOf(values[samples/5 : 2*samples/5]) }
	late := func(values []float64) float64 { return medianOf(values[4*samples/5:]) }
	b.page.heading("Growth")
	b.page.text(`The recorder and its GPU sampler over %d steps of a trivial PyTorch loop, %.0f a second, all recorded. Early and
late are medians over the second fifth and the last. Their peak RSS was %s.`, j.done, rate, megabytes(last.peakRSS))
	b.page.table("Resource", "Early", "Late", "Growth allowed", "Target")
	b.page.row("RSS",
		megabytes(early(rss)), megabytes(late(rss)), fmt.Sprintf("%.0f%%", 100*(flatRSS-1)),
		metIf(late(rss) <= flatRSS*early(rss)))
	b.page.row("Descriptors", early(descriptors), late(descriptors), "none", metIf(late(descriptors) <= early(descriptors)))
	b.page.row("BPF map entries", early(entries), late(entries), "none", metIf(late(entries) <= early(entries)))
}
