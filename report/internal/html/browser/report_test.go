package browser_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

const (
	visibleCharts = `[...document.querySelectorAll("svg[role=img]")].filter(s => s.checkVisibility() && s.querySelector(".fill, .line").getBBox().width > 0).map(s => s.ariaLabel).join("; ")`
	pageColour    = `getComputedStyle(document.body).backgroundColor`
	overflows     = `document.documentElement.scrollWidth > innerWidth`
)

func (b *browser) wantTheThrottledCardToStandOut() {
	for _, figure := range []string{"busy", "work"} {
		b.click("#map-" + figure)
		b.want(`[...document.querySelectorAll(".card")].map(card => card.innerText.replace(/\s*\d+%\s*/, " ").trim())`, "rank 0,rank 1,rank 2 throttled,rank 3")
		b.want(`[...document.querySelectorAll(".card b")].filter(e => e.checkVisibility())
			.map(e => getComputedStyle(e).backgroundColor == getComputedStyle(document.querySelector(".alarm")).color)`, "false,false,true,false")
	}
	WantPhrases(b.t, b.text("#gpus .key"), "0% 50% 100% not measured throttled or straggler")
	b.want(`[...document.querySelectorAll("#ranks svg.plot")].map(map => map.querySelector("text.strong").textContent)`, "rank 2: throttled,rank 2: throttled")
}

// wantEveryChartToTakeKeys tabs through the page.
func (b *browser) wantEveryChartToTakeKeys() {
	charts := number(b.value(`[...document.querySelectorAll("svg.plot, #chart, .map, .flame")].filter(e => e.checkVisibility()).length`))
	b.focus("#chart")
	b.do(chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(kb.ModifierShift)))
	for range 60 {
		if b.value(`document.activeElement.matches("svg.plot, #chart, .map, .flame")`) == "true" {
			first := b.text("#tip")
			if b.press(kb.ArrowRight); first == "" || b.text("#tip") == first {
				b.t.Errorf("the arrow keys leave %s at %q", b.value("document.activeElement.ariaLabel"), first)
			}
			if charts--; charts == 0 {
				return
			}
		}
		b.press(kb.Tab)
	}
	b.t.Errorf("Tab never reaches %d of the charts", charts)
}

func TestASavedReport(t *testing.T) {
	t.Parallel()
	b := openBrowser(t, saved(t, Load(t, Demo(t, t.TempDir(), "throttled", time.Minute))))
	b.want(`[...document.querySelectorAll(".finding")].map(f => f.dataset.id)`, "throttled")
	WantPhrases(t, b.text("#ledger"), "Now, 183 ms", "Fixed, 121 ms at best", "a throttled card up to", "up to 1.5 times as fast")
	// The two bars are to one scale, so the fixed step is as wide as its share of the step.
	b.want(`(([now, fixed]) => (fixed.firstChild.offsetWidth / now.offsetWidth).toFixed(1))(document.querySelectorAll("#ledger .bar"))`, "0.7")
	WantPhrases(t, b.value(visibleCharts), "Distribution of step time; Own time", "Work beside busy; Power; GPU memory; Temperature")
	WantPhrases(t, b.value("document.body.innerText"), "SIMULATED", "cuLaunchKernel", "GPU-hours")
	b.do(chromedp.Click(chromedp.CSS("#ranks-step")))
	WantPhrases(t, b.value(visibleCharts), "Distribution of step time; Step time; Work")
	b.wantTheThrottledCardToStandOut()
	b.wantEveryChartToTakeKeys()
	wall := regexp.MustCompile(`Exited 0 after ([^;]+);`).FindStringSubmatch(b.text("#run"))[1]
	WantPhrases(t, b.text(".tiles"), "Wall time "+wall)
	b.want(`document.body.innerText.match(/peak memory \d/g).length`, "1")
	b.click("#captured-21")
	b.awaitText("#step", "simulated_wgrad_implicit_gemm_bf16f32 backward 144", "on the GPU", "rank 3", "In kernels is the time")
	for scheme, colour := range map[string]string{"light": "rgb(246, 247, 249)", "dark": "rgb(15, 19, 26)"} {
		b.prefer(scheme)
		b.want(pageColour, colour)
		b.keepPicture(scheme)
	}
	b.wantFitForAPhone()
	b.keepPicture("phone")

	b.do(chromedp.Navigate(saved(t, Hostile())))
	b.want(`document.querySelectorAll("main script, img").length + " " + document.scripts.length`, "0 1")
	b.want(overflows, "false")
	for _, element := range []string{"h1", "#ranges"} {
		WantPhrases(t, b.value(`document.querySelector("`+element+`").innerText`), "<img src=x")
	}
	b.wantOnlyRequestsTo("file://")
}
