package browser_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// browser is a tab of a real Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mutex              sync.Mutex
	requests, troubles []string
}

// openBrowser relies on chromedp to turn the sandbox off for root alone.
func openBrowser(t *testing.T, url string) *browser {
	path, err := exec.LookPath("chromium")
	if err != nil || testing.Short() {
		tracertest.Skip(t, "this test needs chromium; run `make test`")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WSURLReadTimeout(Patience), chromedp.WindowSize(1240, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 5*Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &browser{t: t, ctx: ctx}
	b.must(chromedp.Listen(ctx, func(event any) {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		switch e := event.(type) {
		case *network.EventRequestWillBeSent:
			b.requests = append(b.requests, e.Request.URL)
		case *runtime.EventExceptionThrown:
			b.troubles = append(b.troubles, e.ExceptionDetails.Text)
		}
	}))
	b.do(chromedp.Navigate(url))
	return b
}

func (b *browser) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.must(chromedp.Do(b.ctx, actions...))
}

func (b *browser) value(script string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	b.must(err)
	return value
}

func (b *browser) want(script, wanted string) {
	b.t.Helper()
	if got := b.value(script); got != wanted {
		b.t.Errorf("%s is %q, want %q", script, got, wanted)
	}
}

// await waits for a script to give true.
func (b *browser) await(script string) {
	b.t.Helper()
	Eventually(b.t, script, func() bool { return b.value(script) == "true" })
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(b.value(fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))), " ")
}

// awaitText waits for an element to show a phrase, and then wants the rest.
func (b *browser) awaitText(selector, phrase string, more ...string) {
	b.t.Helper()
	var shown string
	defer func() {
		if !strings.Contains(shown, phrase) {
			b.t.Logf("%s has: %s", selector, shown)
		}
	}()
	Eventually(b.t, phrase, func() bool {
		// A page that is being left cannot be asked.
		shown, _ = chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector)))
		shown = strings.Join(strings.Fields(shown), " ")
		return strings.Contains(shown, phrase)
	})
	WantPhrases(b.t, shown, more...)
}

// click waits for the element, which may be on a page that is still loading.
func (b *browser) click(selector string) {
	b.t.Helper()
	isThere := fmt.Sprintf(`document.readyState == "complete" && document.querySelector(%q) != null`, selector)
	Eventually(b.t, selector, func() bool {
		found, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](isThere))
		return found
	})
	x, y := b.placeIn(selector, 0.5)
	b.do(chromedp.MouseClickXY(x, y))
}

func (b *browser) focus(selector string) {
	b.t.Helper()
	b.value(fmt.Sprintf(`document.querySelector(%q).focus()`, selector))
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// placeIn gives the point that is a share of the way across an element, which it scrolls to.
func (b *browser) placeIn(selector string, share float64) (x, y float64) {
	b.t.Helper()
	_, err := fmt.Sscan(b.value(fmt.Sprintf(`(e => { e.scrollIntoView({block: "center"}); const box = e.getBoundingClientRect();
		return (box.left + %v * box.width) + " " + (box.top + box.height / 2) })(document.querySelector(%q))`, share, selector)), &x, &y)
	b.must(err)
	return x, y
}

func (b *browser) mouse(kind input.DispatchMouseEventType, selector string, share float64) {
	b.t.Helper()
	x, y := b.placeIn(selector, share)
	_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: kind, X: x, Y: y, Button: input.MouseButtonLeft, ClickCount: 1})
	b.must(err)
}

func (b *browser) drag(selector string, from, to float64) {
	b.t.Helper()
	b.mouse(input.DispatchMouseEventTypeMousePressed, selector, from)
	b.mouse(input.DispatchMouseEventTypeMouseMoved, selector, to)
	b.mouse(input.DispatchMouseEventTypeMouseReleased, selector, to)
}

func (b *browser) swipe(selector string, from, to float64) {
	b.t.Helper()
	for i, kind := range []input.DispatchTouchEventType{input.DispatchTouchEventTypeTouchStart, input.DispatchTouchEventTypeTouchMove, input.DispatchTouchEventTypeTouchEnd} {
		x, y := b.placeIn(selector, []float64{from, to, to}[i])
		_, err := chromedp.Call(b.ctx, input.DispatchTouchEvent, input.DispatchTouchEventParams{Type: kind, TouchPoints: []*input.TouchPoint{{X: x, Y: y}}})
		b.must(err)
	}
}

func (b *browser) bringToFront() {
	_, err := chromedp.Call(b.ctx, page.BringToFront, cdp.Empty{})
	b.must(err)
}

func (b *browser) turnScriptsOff() {
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	b.must(err)
}

// wantFitForAPhone wants all of every table and chart to show at 390 px, with no scrolling sideways and no tiny text.
func (b *browser) wantFitForAPhone() {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(390, 800))
	b.await(`(document.querySelector("#chart canvas")?.clientWidth ?? 0) < 390`)
	b.want(`document.documentElement.scrollWidth > innerWidth`, "false")
	b.want(`[...document.querySelectorAll("td, svg.plot, canvas, .card, .flame")].filter(e => e.checkVisibility()).filter(e => {
		const box = e.getBoundingClientRect(); return box.left < 0 || box.right > 390 }).map(e => e.outerHTML.slice(0, 80))`, "")
	b.want(`[...document.querySelectorAll(".scroll td + td")].filter(e => e.checkVisibility() && e.dataset.label)
		.every(e => getComputedStyle(e, "::before").content == JSON.stringify(e.dataset.label))`, "true")
	b.want(`[...document.querySelectorAll("svg text")].filter(e => e.getBBox().height > 0 && e.getBoundingClientRect().height < 11).length`, "0")
}

func (b *browser) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	b.must(err)
}

// keepPicture leaves a screenshot in the test's artifacts, which `go test -artifacts` keeps.
func (b *browser) keepPicture(name string) {
	var picture []byte
	// A page that has just been loaded has text before it has a size.
	Eventually(b.t, "a picture of the page", func() bool {
		var err error
		picture, err = chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err != nil && !strings.Contains(err.Error(), "with 0 ") {
			b.must(err)
		}
		return err == nil
	})
	b.must(os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), picture, 0o644))
}

// wantOnlyRequestsTo also wants no script to have failed.
func (b *browser) wantOnlyRequestsTo(prefix string) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, url := range b.requests {
		if !strings.HasPrefix(url, prefix) && !strings.HasPrefix(url, "data:") {
			b.t.Errorf("the page asked for %s", url)
		}
	}
	if len(b.requests) == 0 || len(b.troubles) > 0 {
		b.t.Errorf("requests were %q, and errors %q", b.requests, b.troubles)
	}
}
