package profile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/profile"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

// sampled is so many ms of a steady step, in frames as Stack takes them.
func sampled(phase string, ms float64, frames string) model.Sampled {
	row := Stack(phase, "", frames)
	return model.Sampled{Stack: profile.NewStack(row.Frames()), Phase: phase, IsSteady: true, Count: 10, NS: ms * 1e6}
}

func named(c *profile.Culprit) string {
	if c == nil {
		return "none"
	}
	return fmt.Sprintf("%s:%d %g ms", c.Function, c.Line, c.NS/1e6)
}

func TestWhatAStackShows(t *testing.T) {
	t.Parallel()
	for frames, want := range map[string]string{
		"":                                             "",
		"main step":                                    "step tensors",
		"main _call@torch/nn/module.py":                "main model torch tensors",
		"main log post@requests/api.py":                "log chore tensors",
		"main empty_cache@torch/cuda/m.py":             "main chore tensors",
		"main decode open@PIL/Image.py":                "decode",
		"fit@trainer/a.py add@torch/_ops.py":           "fit torch tensors",
		"_worker_loop@torch/utils/data/w.py":           "_worker_loop torch tensors idle",
		"main _compile@torch/_dynamo/convert_frame.py": "main compile model torch tensors",
	} {
		s := sampled("other", 1, frames).Stack
		got := []string{profile.OwnFrame(s).Function, s.Activity}
		for i, is := range []bool{s.IsModel, s.InTorch, s.InLoggingOrNetwork, s.MayCallTensors, s.IsIdle} {
			if is {
				got = append(got, []string{"model", "torch", "chore", "tensors", "idle"}[i])
			}
		}
		Want(t, frames, strings.Join(strings.Fields(strings.Join(got, " ")), " "), want)
	}
}

func TestBlameGoesDownAsFarAsOneCalleeHoldsTheTime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		other   map[string]float64
		leastMS float64
		want    string
	}{
		"nothing":                 {nil, 0, "none"},
		"no frames":               {map[string]float64{"": 9}, 0, "none"},
		"one callee":              {map[string]float64{"train:3 log:7 plot:9": 8, "train:3 log:8": 2}, 0, "plot:9 8 ms"},
		"one too small to matter": {map[string]float64{"train:3 log:7 plot:9": 8, "train:3 log:8": 2}, 9, "log:7 10 ms"},
		"three callees": {map[string]float64{"train:3 log:7 a": 3, "train:3 log:7 b": 3,
			"train:3 log:8 c": 3}, 0, "log:7 9 ms"},
		"the loop's heaviest line": {map[string]float64{"train:3": 5, "train:4": 4, "train:5 log:7": 2}, 0, "train:3 5 ms"},
		"a library's work":         {map[string]float64{"train:3 log:7 dump@yaml/a.py": 6}, 0, "log:7 6 ms"},
	} {
		all := []model.Sampled{sampled("backward", 50, "train:2 backward@torch/_tensor.py")}
		for frames, ms := range c.other {
			all = append(all, sampled("other", ms, frames))
		}
		Want(t, name, named(profile.RolesIn(all).Culprit(profile.InPhase(all, "other"), c.leastMS*1e6)), c.want)
	}
}

func TestAFunctionThatTheModelSharesIsChargedToItsCaller(t *testing.T) {
	t.Parallel()
	all := []model.Sampled{sampled("forward", 5, "train:1 forward:20 norm:30"),
		sampled("other", 9, "train:2 log:7 norm:30")}
	Want(t, "the culprit", named(profile.RolesIn(all).Culprit(profile.InPhase(all, "other"), 0)), "log:7 9 ms")
}

func TestAWaitForWorkersIsPutDownToWhatTheyDo(t *testing.T) {
	t.Parallel()
	for waitedMS, want := range map[float64]string{20: "decode:5 40 ms", 5: "collate:8 10 ms"} {
		all := []model.Sampled{
			sampled("data", waitedMS, "train:1 _get_data@torch/utils/data/dataloader.py"),
			sampled("data", 10, "train:1 collate:8"),
			sampled("data", 40, "_worker_loop@torch/utils/data/worker.py decode:5"),
			sampled("data", 99, "_worker_loop@torch/utils/data/worker.py"),
		}
		all[2].IsWorker, all[3].IsWorker = true, true
		Want(t, "the culprit", named(profile.RolesIn(all).Culprit(profile.InPhase(all, "data"), 0)), want)
	}
}

func TestSlowStepsAreBlamedOnWhatOnlyTheyDo(t *testing.T) {
	t.Parallel()
	all := []model.Sampled{
		sampled("other", 90, "train:3 log:7"), sampled("other", 6, "train:3 log:7"), sampled("other", 4, "train:4 upload:9"),
	}
	all[1].Slow, all[2].Slow = true, true
	Want(t, "the culprit", named(profile.RolesIn(all).InSlowSteps(all, "other")), "upload:9 4 ms")
	Want(t, "in a phase with no samples", named(profile.RolesIn(all).InSlowSteps(all, "data")), "none")
}

func TestAPlaceHasOnlyWhatHoldsOverHalfOfItsTime(t *testing.T) {
	t.Parallel()
	sending := sampled("other", 6, "a log:7 post@web/a.py send@web/b.py")
	reading := sampled("other", 2, "b log:7 post@web/a.py recv@web/b.py")
	own := sampled("other", 4, "c log:8")
	sending.Running, reading.Running = new(false), new(true)
	place := profile.Describe([]profile.Visit{{Sampled: &sending, Depth: 1}, {Sampled: &reading, Depth: 1},
		{Sampled: &own, Depth: 1}})
	Want(t, "the line", place.Line, 7)
	Want(t, "the caller, of which one has just half", place.Caller, nil)
	Want(t, "the innermost call", place.Innermost.Function, "post")
	Want(t, "running, of the samples that say", *place.RunningPct, 25)
	Want(t, "samples", place.Samples, 30)
}
