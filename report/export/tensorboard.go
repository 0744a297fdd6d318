package export

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/steps"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/report/internal/units"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// maxSteps keeps memory to a few hundred megabytes. TensorBoard itself keeps only a sample.
const maxSteps = 1_000_000

// TensorBoardFile is one that TensorBoard looks for in a directory.
const TensorBoardFile = "events.out.tfevents.gpuprof"

// point is one step's sums over ranks, in the order of tags.
type point struct {
	endUS       int64
	sums, ranks []float32
}

var tags = func() (tags []string) {
	eachFigure(new(trace.Step), func(name string, _ *float64) { tags = append(tags, "gpuprof/"+name) })
	return tags
}()

// eachFigure gives the same names for every row, with nil for what it did not measure.
func eachFigure(row *trace.Step, take func(name string, value *float64)) {
	column := func(column string, value *int64) {
		name, factor := units.TimeIn(column, "ms", time.Millisecond)
		if value == nil {
			take(name, nil)
		} else {
			take(name, new(float64(*value)*factor))
		}
	}
	// A curve keeps to one clock, so a step that the GPU did not time leaves a gap.
	column("step_ns", row.DeviceDurationNS)
	for _, phase := range row.DevicePhases() {
		column(trace.DevicePrefix+phase.Name+"_ns", phase.NS)
	}
	column("host_step_ns", &row.DurationNS)
	for _, phase := range row.Phases() {
		column(phase.Name+"_ns", phase.NS)
	}
	for name, reading := range row.EachReading() {
		column(name, *reading)
	}
	take("gpu_busy_pct", row.GPUBusyPct)
	take("gpu_sm_active_pct", row.GPUSMActivePct)
}

// TensorBoard writes an event file with each training step's means over ranks.
// It writes nothing if it fails to read the run.
func TensorBoard(w io.Writer, opts Options) error {
	first, end, err := summary.ParseSteps(cmp.Or(opts.Steps, ":"))
	if err != nil {
		return err
	}
	var all steps.Summary
	points, isOver := map[int64]*point{}, false
	_, damaged, err := summary.Scan(opts.Dirs, func(rows trace.Rows) {
		all.Add(rows)
		for i := range rows.Steps {
			row := &rows.Steps[i]
			if row.Kind != trace.Train || row.Step < first || row.Step >= end {
				continue
			}
			isOver = isOver || points[row.Step] == nil && len(points) == maxSteps
			if !isOver {
				points[row.Step] = add(points[row.Step], row)
			}
		}
	})
	switch {
	case err != nil:
		return err
	case isOver:
		return fmt.Errorf("the run has over %d steps; choose some with --steps A:B", maxSteps)
	case len(points) == 0:
		return errors.New("the run has no such training steps; `gpuprof report` says how many it has")
	}
	opts.warn(damaged)
	var run model.Report
	if all.Describe(&run, nil); !run.Steps.IsOnDevice() {
		useHostClock(points)
	}
	out, numbers := bufio.NewWriter(w), slices.Sorted(maps.Keys(points))
	writeRecord(out, appendField(newEvent(points[numbers[0]].endUS, 0), eventFileVersion, []byte("brain.Event:2")))
	for _, step := range numbers {
		writeRecord(out, appendField(newEvent(points[step].endUS, step), eventSummary, points[step].summary()))
	}
	return out.Flush()
}

func add(p *point, row *trace.Step) *point {
	if p == nil {
		p = &point{sums: make([]float32, len(tags)), ranks: make([]float32, len(tags))}
	}
	p.endUS = max(p.endUS, row.Start.Add(time.Duration(row.DurationNS)).UnixMicro())
	i := 0
	eachFigure(row, func(_ string, figure *float64) {
		if figure != nil {
			p.sums[i], p.ranks[i] = p.sums[i]+float32(*figure), p.ranks[i]+1
		}
		i++
	})
	return p
}

// useHostClock makes step_ms the same curve as host_step_ms.
func useHostClock(points map[int64]*point) {
	step, onHost := slices.Index(tags, "gpuprof/step_ms"), slices.Index(tags, "gpuprof/host_step_ms")
	for _, p := range points {
		p.sums[step], p.ranks[step] = p.sums[onHost], p.ranks[onHost]
	}
}

// The numbers of the fields of TensorBoard's event.proto and summary.proto.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary = 1, 2, 3, 5
	summaryValue, valueTag, valueSimple                      = 1, 1, 2
)

func newEvent(us, step int64) []byte {
	event := protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), math.Float64bits(float64(us)/1e6))
	return protowire.AppendVarint(protowire.AppendTag(event, eventStep, protowire.VarintType), uint64(step))
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func (p *point) summary() (message []byte) {
	for i, tag := range tags {
		if p.ranks[i] > 0 {
			value := protowire.AppendTag(appendField(nil, valueTag, []byte(tag)), valueSimple, protowire.Fixed32Type)
			message = appendField(message, summaryValue, protowire.AppendFixed32(value, math.Float32bits(p.sums[i]/p.ranks[i])))
		}
	}
	return message
}

// writeRecord frames an event as a TFRecord: its length and then itself, each followed by a masked checksum.
func writeRecord(out *bufio.Writer, event []byte) {
	for _, piece := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(event))), event} {
		sum := crc32.Checksum(piece, crc32.MakeTable(crc32.Castagnoli))
		_, _ = out.Write(binary.LittleEndian.AppendUint32(piece, (sum>>15|sum<<17)+0xa282ead8)) // Flush gives any error.
	}
}
