//go:build linux && cgo

package main

import (
	"strings"
	"testing"
)

func TestASlipGetsTheNearestCommandOrFlag(t *testing.T) {
	t.Parallel()
	for typed, want := range map[string]string{
		"reprot":                   "did you mean `gpuprof report`?",
		"Report run":               "did you mean `gpuprof report`?",
		"rnu -- python train.py":   "did you mean `gpuprof run`?",
		"doc":                      "did you mean `gpuprof doctor`?",
		"report --fromat json run": "did you mean --format?",
		"slurm prolgo":             "did you mean `gpuprof slurm prolog`?",
		"sh train.sh":              "to profile it, use `gpuprof run -- sh train.sh`",
		"train.py --lr 3":          "to profile it, use `gpuprof run -- python train.py --lr 3`",
		"frobnicate":               "see `gpuprof --help`",
	} {
		gpuprof(t, nil, strings.Fields(typed)...).finish(exitUsage).wantSaid(want)
	}
}
