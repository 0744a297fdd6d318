package export_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/gpuprof/gpuprof/report/export"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// records undoes TFRecord's framing: a length and then the data, each followed by its masked CRC-32C.
func records(t *testing.T, file []byte) (all [][]byte) {
	take := func(n int) []byte {
		piece, masked := file[:n], binary.LittleEndian.Uint32(file[n:])
		Want(t, "a checksum", bits.RotateLeft32(masked-0xa282ead8, 15),
			crc32.Checksum(piece, crc32.MakeTable(crc32.Castagnoli)))
		file = file[n+4:]
		return piece
	}
	for len(file) > 0 {
		all = append(all, take(int(binary.LittleEndian.Uint64(take(8)))))
	}
	return all
}

// fields gives a protobuf message's values by their numbers, with no lengths before them.
func fields(message []byte) map[protowire.Number][][]byte {
	all := map[protowire.Number][][]byte{}
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeField(message)
		value := message[protowire.SizeTag(number):n]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		all[number], message = append(all[number], value), message[n:]
	}
	return all
}

// scalars has a line for each event: its step, its time in the run, and its values.
func scalars(t *testing.T, opts export.Options) string {
	var file bytes.Buffer
	if err := export.TensorBoard(&file, opts); err != nil {
		Want(t, "bytes before an error", file.Len(), 0)
		return err.Error()
	}
	events, text := records(t, file.Bytes()), ""
	Want(t, "the version", string(fields(events[0])[3][0]), "brain.Event:2")
	for _, data := range events[1:] {
		event := fields(data)
		step, _ := protowire.ConsumeVarint(event[2][0])
		seconds := math.Float64frombits(binary.LittleEndian.Uint64(event[1][0])) - float64(Epoch.Unix())
		text += fmt.Sprintf("step %d at %.3f:", step, seconds)
		for _, value := range fields(event[5][0])[1] {
			tag, number := fields(value)[1][0], fields(value)[2][0]
			text += fmt.Sprintf(" %s=%v", tag, math.Float32frombits(binary.LittleEndian.Uint32(number)))
		}
		text += "\n"
	}
	return text
}

func TestEachTrainingStepHasItsMeansOverTheRanksThatMeasuredThem(t *testing.T) {
	t.Parallel()
	quick, slow := NewLoop("node1", 0).Train(10*Ms, 10*Ms), NewLoop("node1", 1).Train(30*Ms)
	quick.Rows[0].DataNS, quick.Rows[1].GPUBusyPct = new(4*Ms), new(0.0)
	quick.Add(trace.Eval, Sec)
	dirs := []string{Record(t, t.TempDir(), Manifest("node1"), trace.Rows{Steps: slices.Concat(quick.Rows, slow.Rows)})}
	const (
		first  = "step 0 at 0.030: gpuprof/step_ms=20 gpuprof/host_step_ms=20 gpuprof/data_ms=4 gpuprof/forward_ms=20\n"
		second = "step 1 at 0.020: gpuprof/step_ms=10 gpuprof/host_step_ms=10 gpuprof/forward_ms=10 gpuprof/gpu_busy_pct=0\n"
	)
	for steps, want := range map[string]string{"": first + second, ":1": first, "1": second} {
		Want(t, "steps "+steps, scalars(t, export.Options{Dirs: dirs, Steps: steps}), want)
	}
	for steps, want := range map[string]string{"2:": "no such training steps", "1:1": "cannot use --steps"} {
		WantPhrases(t, scalars(t, export.Options{Dirs: dirs, Steps: steps}), want)
	}
}

func TestStepTimeIsTheCardsWithGapsWhereItWasNotMeasured(t *testing.T) {
	t.Parallel()
	dirs := []string{CardJob{Steps: 4, SampledEvery: 2}.Record(t, t.TempDir())}
	const host = "host_step_ms=2 data_ms=1 forward_ms=0.5 backward_ms=0.5 gpu_wait_ms=0 other_ms=0"
	for steps, want := range map[string]string{
		"1": "step 1 at 0.004: step_ms=91 " + host + " gpu_lag_ms=178\n",
		"2": "step 2 at 0.006: step_ms=91 device_data_ms=1 device_forward_ms=30 device_backward_ms=60 device_other_ms=0 " +
			host + " gpu_lag_ms=267\n",
		"3": "step 3 at 0.008: " + host + "\n",
	} {
		got := scalars(t, export.Options{Dirs: dirs, Steps: steps})
		Want(t, "step "+steps, strings.ReplaceAll(got, "gpuprof/", ""), want)
	}
}

func TestEveryReadingIsAScalar(t *testing.T) {
	t.Parallel()
	dir := Record(t, t.TempDir(), Manifest("node1"), WithEveryReading(CardJob{Steps: 2}.Rows(), 3*Ms))
	got := scalars(t, export.Options{Dirs: []string{dir}})
	for column := range new(trace.Readings).EachReading() {
		if stem, isTime := strings.CutSuffix(column, "_ns"); isTime {
			WantPhrases(t, got, "gpuprof/"+stem+"_ms=3 ")
		} else {
			WantPhrases(t, got, "gpuprof/"+column+"=3e+06 ")
		}
	}
}
