package watch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func viewOf(ranks, steps int, words string) *follow.View {
	s, m := summary.New(), trace.Manifest{Host: words, Command: []string{words}, TotalSteps: new(int64(50))}
	for rank := range int32(ranks) {
		id := trace.Process{Origin: trace.Origin{Host: words}, PID: rank, Rank: &rank}
		for step := range int64(steps) {
			s.Add(trace.Rows{Steps: []trace.Step{{Process: id, Kind: trace.Train, Step: step, DurationNS: 1e8, DataNS: new(int64(1e6)), ForwardNS: new(int64(99e6))}}})
		}
		s.Add(trace.Rows{GPU: []trace.GPU{{Origin: id.Origin, UUID: fmt.Sprint(rank, words)}}})
		m.GPUs = append(m.GPUs, trace.JobGPU{UUID: fmt.Sprint(rank, words), Ranks: []int32{rank}})
	}
	s.AddManifest(m)
	v := &follow.View{Report: s.Figures(), State: follow.Live}
	for range ranks / 2 {
		v.Findings = append(v.Findings, model.Finding{Summary: strings.Repeat(words, 9), Advice: words})
	}
	return v
}

func TestAnyRunFitsAnyTerminal(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SampledFrom([]string{"node1", "訓練 🔥 long words here", "\x1b[2J\x1b]0;title\a\n"}).Draw(t, "words")
		s := screen{
			View:  viewOf(rapid.IntRange(0, 20).Draw(t, "ranks"), rapid.IntRange(0, 9).Draw(t, "steps"), words),
			width: rapid.IntRange(1, 200).Draw(t, "width"), height: rapid.IntRange(1, 60).Draw(t, "height"), chosen: rapid.IntRange(0, 30).Draw(t, "chosen"),
		}
		lines := strings.Split(s.draw(), "\n")
		for _, line := range lines {
			if ansi.StringWidth(line) > s.width || strings.ContainsAny(line, "\x1b\a") || len(lines) != s.height {
				t.Fatalf("%q is one of %d lines", line, len(lines))
			}
		}
	})
}

func TestTheChosenRankAndItsCardStayInSight(t *testing.T) {
	t.Parallel()
	v := viewOf(64, 9, "n")
	for _, chosen := range []int{0, 31, 63} {
		drawn := screen{View: v, width: 80, height: 24, chosen: chosen}.draw()
		for _, wanted := range []string{fmt.Sprintf("▸rank %d ", chosen), fmt.Sprintf("▸%dn ", chosen), " of 64", "more: see", "q quit"} {
			if !strings.Contains(drawn, wanted) {
				t.Errorf("no %q in\n%s", wanted, drawn)
			}
		}
	}
}
