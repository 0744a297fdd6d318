package pyhook

import (
	"strings"
	"testing"
)

func TestPythonIsFoundBehindLaunchersAndNeverBehindAScript(t *testing.T) {
	for command, want := range map[string]bool{
		"python3 train.py": true, "./train.py": true, "env A=b numactl -C 0-3 torchrun x": true, "timeout 1h setarch -R /a/python": true,
		"": false, "env": false, "bash train.py": false, "timeout 10 ./run python": false, "env A=b sh -c python": false, "7z python": false,
	} {
		if IsPython(strings.Fields(command)) != want {
			t.Errorf("%q: want %v", command, want)
		}
	}
}
