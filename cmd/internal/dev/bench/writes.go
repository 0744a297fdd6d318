package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const dailyWritesTarget = 2e9

// writes has the writer's own benchmark pass a day on a simulated clock, and adds the live views' file from a real job.
func (b *bench) writes() {
	text := b.output("go", "test", "-run=^$", "-bench=Day", "-benchtime=1x", "github.com/gpuprof/gpuprof/tracer/internal/rundir")
	feeds := map[string]float64{}
	for _, w := range []workload{callsInEachPhase, eightRanks} {
		feeds[strconv.Itoa(w.ranks)] = b.feedBytesASecond(w)
	}
	b.page.heading("Writes")
	b.page.text(`A day at one step a second, with real files and a simulated clock. A publication is one create, one fsync and one
rename. The pace of a run's first minutes is what all of it would otherwise have. The live views' file is appended
to once a second; its bytes are from a real job.`)
	b.page.table("Ranks", "Kept", "Files", "Tables written", "Live file", "At most 2 GB", "Publications", "Of the first minutes' pace", "A third")
	for line := range strings.Lines(text) {
		name, found := strings.CutPrefix(line, "BenchmarkDay/")
		if !found {
			continue
		}
		fields, figure := strings.Fields(name), map[string]float64{}
		for i := 2; i+1 < len(fields); i += 2 {
			figure[fields[i+1]], _ = strconv.ParseFloat(fields[i], 64)
		}
		count, _, _ := strings.Cut(name, "_")
		tables, live, pace := figure["GB-written"]*1e9, feeds[count]*secondsADay, figure["of-young-pace"]
		b.page.row(count, megabytes(figure["MB-kept"]*1e6), figure["files"], megabytes(tables), megabytes(live),
			metIf(tables > 0 && tables+live <= dailyWritesTarget), figure["publications"], fmt.Sprintf("%.2f", pace), metIf(pace > 0 && 3*pace <= 1))
	}
}

func (b *bench) feedBytesASecond(w workload) float64 {
	j := b.startProfiled(w)
	defer j.close()
	const settling, measured = 5, 15
	var sizes []int64
	for range settling + measured + 1 {
		j.take(1)
		time.Sleep(time.Second)
		paths := must(filepath.Glob(filepath.Join(j.path(runDir), ".live-*")))
		if len(paths) != 1 {
			failf("the run has no live file")
		}
		sizes = append(sizes, must(os.Stat(paths[0])).Size())
	}
	j.finish()
	return float64(sizes[settling+measured]-sizes[settling]) / measured
}
