package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	largeNodes = 128
	ranksANode = 8
	largeStep  = 250 * time.Millisecond
	// These are the recorder's own, near enough.
	groupRows, fileRows = 2048, 16 * 2048
)

var largeStart = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// writeLargeRun writes made-up steps, and a sample of each card and node a second, laid out as recorders do it.
func writeLargeRun(dir string, steps int) {
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for node := range largeNodes {
		group.Go(func() error { return writeNode(dir, node, steps) })
	}
	check(group.Wait())
}

func writeNode(dir string, node, steps int) error {
	origin := trace.Origin{RunID: "large", Host: fmt.Sprintf("node%03d", node)}
	random := rand.New(rand.NewPCG(1, uint64(node)))
	about := func(x float64) float64 { return x * (1 + 0.05*random.NormFloat64()) }
	part := func(share float64) *int64 { return new(int64(about(share * float64(largeStep)))) }
	length := time.Duration(steps) * largeStep
	seconds := int(length / time.Second)
	manifest, _ := json.Marshal(trace.Manifest{
		FormatVersion: trace.FormatVersion, RunID: origin.RunID, Host: origin.Host, Recorder: origin.Host,
		Simulated: true, StartedAt: largeStart, UpdatedAt: largeStart.Add(length), Closed: true,
	})
	return errors.Join(
		writeTable(dir, "steps", origin.Host, steps*ranksANode, func(i int) trace.Step {
			rank, step := int32(node*ranksANode+i%ranksANode), i/ranksANode
			s := trace.Step{
				Process:        trace.Process{Origin: origin, PID: 100 + rank, Rank: &rank},
				Kind:           trace.Train,
				Step:           int64(step),
				Start:          largeStart.Add(time.Duration(step) * largeStep),
				DataNS:         part(0.02),
				ForwardNS:      part(0.2),
				BackwardNS:     part(0.3),
				OptimizerNS:    part(0.05),
				GPUWaitNS:      part(0.42),
				OtherNS:        part(0.01),
				BackwardCalls:  1,
				Synchronized:   new(true),
				ProbeCostNS:    part(0.0001),
				SamplingCostNS: new(int64(0)),
			}
			s.DurationNS = *s.DataNS + *s.ForwardNS + *s.BackwardNS + *s.OptimizerNS + *s.GPUWaitNS + *s.OtherNS
			return s
		}),
		writeTable(dir, "gpu", origin.Host, seconds*ranksANode, func(i int) trace.GPU {
			return trace.GPU{
				Origin:          origin,
				Time:            largeStart.Add(time.Duration(i/ranksANode+1) * time.Second),
				IntervalNS:      int64(time.Second),
				UUID:            fmt.Sprintf("GPU-%08d", node*ranksANode+i%ranksANode),
				BusyPct:         new(about(85)),
				SMActivePct:     new(about(65)),
				PowerW:          new(about(500)),
				PowerLimitW:     new(700.0),
				MemoryUsedBytes: new(int64(60 << 30)),
				TemperatureC:    new(about(60)),
				SMClockMHz:      new(1980.0),
				ThrottleReasons: new(""),
			}
		}),
		writeTable(dir, "host", origin.Host, seconds, func(i int) trace.Host {
			return trace.Host{
				Origin:     origin,
				Time:       largeStart.Add(time.Duration(i+1) * time.Second),
				IntervalNS: int64(time.Second),
				Recorder:   origin.Host,
				CPUNS:      new(int64(about(2e10))),
				RSSBytes:   new(int64(about(1e11))),
			}
		}),
		os.WriteFile(filepath.Join(dir, "manifest-"+origin.Host+".json"), manifest, 0o644))
}

var largeCodec = &zstd.Codec{Level: zstd.SpeedFastest}

func writeTable[T any](dir, table, recorder string, count int, row func(i int) T) error {
	err := os.MkdirAll(filepath.Join(dir, table), 0o755)
	for first := 0; first < count && err == nil; first += fileRows {
		rows := lo.Times(min(fileRows, count-first), func(i int) T { return row(first + i) })
		path := filepath.Join(dir, table, fmt.Sprintf("%s-%06d.parquet", recorder, first/fileRows))
		err = parquet.WriteFile(path, rows, parquet.Compression(largeCodec), parquet.MaxRowsPerRowGroup(groupRows),
			parquet.PageBufferSize(64<<10))
	}
	return err
}
