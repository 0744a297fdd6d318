package source

import (
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/tree"
)

func TestAnAwaitedJobIsNamedForItsScriptWhicheverProcessIsReadFirst(t *testing.T) {
	script := exec.Command("sh", "-c", `sh -c 'echo $$; read line'; :`)
	input, _ := script.StdinPipe()
	output, _ := script.StdoutPipe()
	if err := script.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = input.Close(), script.Wait() }()
	var child int32
	if _, err := fmt.Fscan(output, &child); err != nil {
		t.Fatal(err)
	}

	j := NewJob(Options{})
	j.Awaited, j.Members = true, map[int32]bool{int32(script.Process.Pid): true, child: true}
	j.identify(child, tree.Environ(child), func(tree.Change) {})
	if !slices.Equal(j.Command, script.Args) {
		t.Errorf("the job's command is %q, want %q", j.Command, script.Args)
	}
}
