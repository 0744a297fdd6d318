//go:build linux && cgo

package main

import (
	"fmt"
	"strings"
	"testing"
)

type place struct {
	Function, File string
	Line           int
}

type hotspot struct {
	place
	Phase, Role string
	Activity    string
	SharePct    float64 `json:"share_pct"`
	RunningPct  float64 `json:"running_pct"`
}

type finding struct {
	ID, Host, Phase, Summary, Evidence string
	Rank                               *int
	Where                              *place
	StepCostNS                         float64 `json:"step_cost_ns"`
}

// wantFindings takes each as "id rank phase".
func (r jsonReport) wantFindings(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		if f.Rank != nil {
			f.ID += fmt.Sprint(" ", *f.Rank)
		}
		got = append(got, strings.TrimSpace(f.ID+" "+f.Phase))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("findings are %q, want %q: %+v", got, want, r.Findings)
	}
}
