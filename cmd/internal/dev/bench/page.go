package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/samber/lo"
)

// slowdownTarget is the most that gpuprof may slow its job or a neighbour.
const slowdownTarget = 1.01

type verdict string

const (
	verdictMet     verdict = "met"
	verdictMissed  verdict = "**missed**"
	verdictUnclear verdict = "too noisy to tell"
)

// verdicts counts those that have been printed.
var verdicts = map[verdict]int{}

func metIf(ok bool) verdict { return lo.Ternary(ok, verdictMet, verdictMissed) }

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

func paragraph(format string, args ...any) { fmt.Printf("\n"+format+"\n", args...) }

// heading prints a section's title, and the paragraph that gives its method.
func heading(title, format string, args ...any) { paragraph("### "+title+"\n\n"+format, args...) }

func table(columns ...string) {
	paragraph("| %s |\n|%s", strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
}

func row(cells ...any) {
	for _, cell := range cells {
		switch c := cell.(type) {
		case verdict:
			verdicts[c]++
		case estimate:
			cell = fmt.Sprintf("%.3f (%.3f–%.3f)", c.Value, c.Low, c.High)
		}
		fmt.Printf("| %v ", cell)
	}
	fmt.Println("|")
}

// figures begins a section that is one table, whose rows come from figure and atMost.
func figures(title, format string, args ...any) {
	heading(title, format, args...)
	table("Figure", "Measured", "At most", "Target")
}

func figure(name string, value any) { row(name, value, "", "") }

func atMost(name string, unit func(float64) string, value, limit float64) {
	row(name, unit(value), unit(limit), metIf(value <= limit))
}

func percent(share float64) string    { return fmt.Sprintf("%.2f%%", 100*share) }
func megabytes(bytes float64) string  { return fmt.Sprintf("%.1f MB", bytes/1e6) }
func duration(seconds float64) string { return humanize.SIWithDigits(seconds, 2, "s") }
func number(value float64) string     { return humanize.FtoaWithDigits(value, 2) }
