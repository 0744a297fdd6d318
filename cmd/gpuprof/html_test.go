//go:build linux && cgo

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

func pageOf(t *testing.T, run *invocation) string {
	path := filepath.Join(t.TempDir(), "report.html")
	if err := os.WriteFile(path, []byte(reads(t, 0, "report", "--format", "html", run.runDir())), 0o644); err != nil {
		t.Fatal(err)
	}
	return "file://" + path
}

const (
	visibleCharts = `[...document.querySelectorAll("svg[role=img]")].filter(s => s.checkVisibility() && s.querySelector(".fill, .line").getBBox().width > 0).map(s => s.ariaLabel).join("; ")`
	pageColour    = `getComputedStyle(document.body).backgroundColor`
	overflows     = `document.documentElement.scrollWidth > innerWidth`
)

func TestHTMLReportInChromium(t *testing.T) {
	t.Parallel()
	b := openBrowser(t, pageOf(t, simulate(t, "--scenario", "throttled")))
	b.want(`[...document.querySelectorAll(".finding")].map(f => f.dataset.id)`, "throttled,straggler")
	wantPhrases(t, b.value(visibleCharts), "Step time over the run; Distribution of step time; Time in a step less", "Work beside busy; Power; GPU memory; Temperature")
	wantPhrases(t, b.value("document.body.innerText"), "SIMULATED", "cuLaunchKernel", "GPU-hours")
	b.do(chromedp.Click(chromedp.CSS("#ranks-step")))
	wantPhrases(t, b.value(visibleCharts), "Distribution of step time; Step time; Work")
	for scheme, colour := range map[string]string{"light": "rgb(246, 247, 249)", "dark": "rgb(15, 19, 26)"} {
		b.prefer(scheme)
		b.want(pageColour, colour)
		b.keepPicture(scheme)
	}
	b.do(chromedp.EmulateViewport(390, 800))
	b.want(overflows, "false")

	const hostile = "</title><script>f()</script><img src=x>|[a](b)```"
	job := gpuprof(t, []string{"NAME=" + hostile}, "run", "-o", "run", "--", "sh", "-c",
		`for mark in step "begin $NAME" "end $NAME" step step; do echo "$(date +%s%N) $$ $mark"; done >"$GPUPROF_MARKS"; sleep 0.5`, hostile, "\x1b[31m").finish(0)
	b.do(chromedp.Navigate(pageOf(t, job)))
	b.want(`document.querySelectorAll("script, img").length`, "0")
	b.want(overflows, "false")
	for _, element := range []string{"h1", "#ranges"} {
		wantPhrases(t, b.value(`document.querySelector("`+element+`").innerText`), "<img src=x")
	}
	b.wantOnlyRequestsTo("file://")
	for _, format := range []string{"text", "markdown"} {
		if said := reads(t, 0, "report", "--format", format, job.runDir()); strings.Contains(said, "\x1b") || format == "markdown" && (strings.Contains(said, "<") || strings.Contains(said, "```") || !strings.Contains(said, "| Named ranges | count |")) {
			t.Errorf("as %s:\n%s", format, said)
		}
	}
}
