package main

import (
	"fmt"
	"math"
	"strings"
)

// slowdownTarget is the most that gpuprof may slow its job or a neighbour.
const slowdownTarget = 1.01

type verdict string

const (
	verdictMet     verdict = "met"
	verdictMissed  verdict = "**missed**"
	verdictUnclear verdict = "too noisy to tell"
)

func metIf(ok bool) verdict {
	if ok {
		return verdictMet
	}
	return verdictMissed
}

// judge decides only when the whole interval is inside the bounds, or outside them.
func judge(e estimate, least, most float64) verdict {
	switch {
	case e.Low >= least && e.High <= most:
		return verdictMet
	case e.High >= least && e.Low <= most:
		return verdictUnclear
	}
	return verdictMissed
}

func judgeSlowdown(e estimate) verdict { return judge(e, math.Inf(-1), slowdownTarget) }

// page prints Markdown as results come in, and counts the verdicts in it.
type page struct {
	verdicts map[verdict]int
	inTable  bool
}

func (p *page) heading(title string) { p.text("### %s", title) }

func (p *page) text(format string, args ...any) {
	if p.inTable {
		fmt.Println()
		p.inTable = false
	}
	fmt.Printf(format+"\n\n", args...)
}

func (p *page) table(columns ...string) {
	if p.inTable {
		fmt.Println()
	}
	p.inTable = true
	fmt.Printf("| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
}

func (p *page) row(cells ...any) {
	for _, cell := range cells {
		switch c := cell.(type) {
		case verdict:
			p.verdicts[c]++
		case estimate:
			cell = fmt.Sprintf("%.3f (%.3f–%.3f)", c.Value, c.Low, c.High)
		}
		fmt.Printf("| %v ", cell)
	}
	fmt.Println("|")
}

func (p *page) summary() {
	p.text("Targets: %d met, %d missed, %d too noisy to tell.",
		p.verdicts[verdictMet], p.verdicts[verdictMissed], p.verdicts[verdictUnclear])
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

func megabytes(bytes float64) string { return fmt.Sprintf("%.1f MB", bytes/1e6) }
