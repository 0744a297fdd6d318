//go:build linux && cgo

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// browser is a tab of a real Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mutex              sync.Mutex
	requests, troubles []string
}

func onPath(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		tracertest.Skip(t, "there is no %s; run `make test`", program)
	}
	return path
}

// openBrowser relies on chromedp to turn the sandbox off for root alone.
func openBrowser(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(onPath(t, "chromium")), chromedp.WindowSize(1240, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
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

func (b *browser) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	b.must(err)
}

// keepPicture leaves a screenshot in the test's artifacts, which `go test -artifacts` keeps.
func (b *browser) keepPicture(name string) {
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	b.must(err)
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
