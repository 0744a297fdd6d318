package trace

import (
	"strings"
	"testing"
)

const packages, python = "/env/lib/python3.12/site-packages/", "/env/lib/python3.12/"

// framesOf takes FUNCTION@FILE for each.
func framesOf(text string) (frames Frames) {
	for word := range strings.FieldsSeq(strings.NewReplacer("P/", packages, "S/", python).Replace(text)) {
		function, file, _ := strings.Cut(word, "@")
		frames = append(frames, Frame{function, file, 1})
	}
	return frames
}

func TestWhoseFrameAStackIsPutDownTo(t *testing.T) {
	for stack, want := range map[string]string{
		"main@t.py step@/home/a/lib/t.py _call_impl@P/torch/nn/modules/module.py forward@P/torch/nn/modules/linear.py": "step forward",
		"main@t.py get@S/queue.py wait@S/threading.py":                                                                 "main get",
		"main@t.py fit@P/lightning/trainer.py training_step@model.py":                                                  "training_step ",
		"<module>@/env/bin/tune run@P/tuner/cli.py log@P/tuner/log.py post@P/requests/api.py":                          "log post",
		"_worker_loop@P/torch/utils/data/worker.py load@P/torchvision/folder.py open@P/PIL/Image.py":                   "load open",
		"main@t.py make@P/lib/a.py __init__@<string>":                                                                  "main make",
		"<module>@<string> f@<string> dumps@S/json/__init__.py":                                                        "f dumps",
		"main@t.py backward@/opt/pytorch/torch/_tensor.py":                                                             "main backward",
		"main@/usr/lib/python3/dist-packages/app/a.py sleep@/usr/lib64/python3.9/x.py":                                 "main sleep",
		"cell@/tmp/ipykernel_7/12.py call@/tmp/torchinductor_a/c.py":                                                   "cell call",
	} {
		frames := framesOf(stack)
		got := frames[frames.Own()].Function + " "
		if call := frames.Call(frames.Own()); call >= 0 {
			got += frames[call].Function
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", stack, got, want)
		}
	}
}

func TestLikeStacksAreGrouped(t *testing.T) {
	var groups []StackGroup
	add := func(role string, rank int32, stack string) {
		member := StackMember{Host: "n", PID: 100 + int32(len(groups)), Rank: &rank, Running: new(rank == 7)}
		groups = append(groups, StackGroup{Role: role, Members: []StackMember{member}, Frames: framesOf(stack)})
	}
	add(WorkerThread, 7, "read@data.py")
	add(MainThread, 7, "main@t.py log@t.py")
	for _, rank := range []int32{9, 6, 5, 4, 3, 2, 1, 0} {
		add(MainThread, rank, "main@t.py backward@P/torch/_tensor.py")
	}
	var got []string
	for _, g := range MergeStacks(groups) {
		got = append(got, g.Summary())
	}
	want := "ranks 0–6, 9 are in `main` at t.py:1, calling `backward`; rank 7 is running in `log` at t.py:1; " +
		"1 loader worker of rank 7 is running in `read` at data.py:1"
	if strings.Join(got, "; ") != want {
		t.Errorf("got %q", got)
	}
}
