package browser_test

import (
	"context"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/serve"
	"github.com/gpuprof/gpuprof/tracer/demo"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const stepsInPage = `document.querySelector(".tiles span")?.innerText == "Steps" ? document.querySelector(".tiles b").innerText : 0`

// liveDemo simulates a job in real time, until stop or the test's end.
func liveDemo(t *testing.T, dir string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	summary, ended := report.New(), make(chan error)
	go func() {
		ended <- demo.Run(ctx, demo.Options{
			Dir: dir, Scenario: "straggler", Duration: time.Hour, Live: true, OnRows: summary.Add, Feed: summary.Feed,
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		Must(t, <-ended)
	})
	t.Cleanup(stop)
	Eventually(t, "a manifest", func() bool { _, err := trace.Open(dir); return err == nil })
	return stop
}

func (b *browser) awaitMoreSteps() {
	b.t.Helper()
	first := number(b.value(stepsInPage))
	Eventually(b.t, "more steps in the page", func() bool { return number(b.value(stepsInPage)) > max(first, 5) })
}

// clickLive holds a control down for a time. A refresh can move it between aiming and pressing, but not after.
func (b *browser) clickLive(selector string, held time.Duration) {
	b.t.Helper()
	b.await(`document.querySelector("` + selector + `") != null`)
	Eventually(b.t, "a press on "+selector, func() bool {
		b.mouse(input.DispatchMouseEventTypeMousePressed, selector, 0.5)
		return b.value(`document.querySelector("`+selector+`:active") != null`) == "true"
	})
	time.Sleep(held)
	b.mouse(input.DispatchMouseEventTypeMouseReleased, selector, 0.5)
}

func TestARefreshDoesNotSwallowAClick(t *testing.T) {
	t.Parallel()
	const button = "#explorer .choices button"
	b, dir := openBrowser(t, "about:blank"), t.TempDir()
	liveDemo(t, dir)
	address, _ := serving(t, serve.Options{Dirs: []string{dir}})
	b.do(chromedp.Navigate(address.String()))
	b.awaitMoreSteps()
	b.clickLive(button, 2*time.Second) // Time for refreshes.
	b.awaitText("#step", "Step ")
	b.awaitMoreSteps()
}

func TestAPageFollowsARunThroughARestartOfTheServerToItsEnd(t *testing.T) {
	t.Parallel()
	const token = "a secret"
	b, dir := openBrowser(t, "about:blank"), t.TempDir()
	stopJob := liveDemo(t, dir)
	address, stopServer := serving(t, serve.Options{Dirs: []string{dir}, Token: token})
	b.do(chromedp.Navigate(address.String() + "?token=" + url.QueryEscape(token)))
	b.value("window.loadedOnce = true")
	b.awaitMoreSteps()
	b.want(`new URLSearchParams(location.search).get("token")`, token)
	b.clickLive("#map-busy", 0)
	for _, focused := range []string{"#chart", "#gpus svg.plot", "#from", ".map a"} {
		b.await(`document.querySelector("` + focused + `") != null`)
		b.focus(focused)
		b.awaitMoreSteps()
		b.want(`document.activeElement == document.querySelector("`+focused+`")`, "true")
	}
	b.await(`Number(document.querySelector("#to").value) > 5`)

	stopServer()
	b.await(`!document.querySelector("#connection").hidden`)
	serving(t, serve.Options{Dirs: []string{dir}, Listen: address.Host, Token: token})
	b.awaitMoreSteps()
	b.await(`document.querySelector("#connection").hidden`)
	b.want(`window.loadedOnce`, "true")
	b.want(`[document.querySelector("#map-busy").checked, document.querySelector(".map .first").checkVisibility()]`,
		"true,false")
	b.keepPicture("run")

	b.do(chromedp.Navigate(b.value(`document.querySelector(".map a").href`)))
	b.await(`document.querySelectorAll("#history svg.plot").length == 7`)
	WantPhrases(t, b.value("document.body.innerText"),
		"SIMULATED", "Job's RAM", "GPU-sim2-sim", "by switch", "sim_ib0/1 InfiniBand ACTIVE 400 Gb/s",
		"the job has 37 processes")
	b.keepPicture("node")
	b.wantFitForAPhone()

	b.do(chromedp.Navigate(address.String()))
	stopJob()
	b.await(`document.querySelector(".badge").innerText == "finished"`)
	Want(t, "steps", int64(number(b.value(stepsInPage))), FiguresOf(t, Load(t, dir)).Steps.Count)
	b.wantOnlyRequestsTo(address.String())
}
