package browser_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/serve"
)

// saved writes the report's page to a file, and gives its URL.
func saved(t *testing.T, summary *report.Summary) string {
	var text bytes.Buffer
	Must(t, summary.WriteHTML(&text))
	if text.Len() >= 5e6 {
		t.Errorf("the page has %d bytes", text.Len())
	}
	path := filepath.Join(t.TempDir(), "report.html")
	Must(t, os.WriteFile(path, text.Bytes(), 0o644))
	return "file://" + path
}

// serving starts a server on a free port, unless opts names one. It runs until stop, or the test's end.
func serving(t *testing.T, opts serve.Options) (address *url.URL, stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	listening, ended := make(chan string, 1), make(chan error, 1)
	opts.Listen = cmp.Or(opts.Listen, "127.0.0.1:0")
	opts.OnListen = func(address string) { listening <- address }
	go func() { ended <- serve.Run(ctx, opts) }()
	select {
	case err := <-ended:
		t.Fatal(err)
	case text := <-listening:
		address, _ = url.Parse(text)
	}
	stop = sync.OnceFunc(func() {
		cancel()
		Must(t, <-ended)
	})
	t.Cleanup(stop)
	return address, stop
}

// fetch asks for a page as a client that has no cookie.
func fetch(t *testing.T, address string) string {
	response, err := http.Get(address)
	Must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	Must(t, err)
	return string(body)
}

func number(text string) int {
	n, _ := strconv.Atoi(strings.ReplaceAll(text, ",", ""))
	return n
}
