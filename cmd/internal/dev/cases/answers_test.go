package cases

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestAnswersAreJudgedAsTheExamplesSay(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("testdata/answers.json")
	if err != nil {
		t.Fatal(err)
	}
	var examples struct {
		Report any
		Right  Answer
		Wrong  []Answer
	}
	if err := json.Unmarshal(data, &examples); err != nil || len(examples.Wrong) == 0 {
		t.Fatalf("there are no examples (%v)", err)
	}
	for _, line := range examples.Right.Differences(examples.Report) {
		t.Error(line)
	}
	for _, wrong := range examples.Wrong {
		if wrong.Differences(examples.Report) == nil {
			t.Errorf("%v passed", wrong)
		}
	}
}

func TestPythonJudgesAnswersAlike(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("python3"); err != nil {
		tracertest.Skip(t, "this test needs python3")
	}
	const script = `
import json, answers
examples = json.load(open("testdata/answers.json"))
assert not (lines := answers.differences(examples["report"], examples["right"])), lines
for wrong in examples["wrong"]:
    assert answers.differences(examples["report"], wrong), wrong`
	if output, err := exec.Command("python3", "-B", "-c", script).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
