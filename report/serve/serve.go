// Package serve shows runs in the browser while they are recorded, and to Prometheus. docs/live.md describes it.
//
// It is gpuprof's own plumbing, and not meant for users.
package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/metrics"
)

const (
	defaultAddress = "127.0.0.1:7719"
	// timeout is for a client that does not send its request, or take the answer.
	timeout = 20 * time.Second
)

// Options says what to serve, and to whom.
type Options struct {
	// Dir is a run, or has runs just below it.
	Dir string
	// Newest serves only the newest of those.
	Newest bool
	// Listen is HOST:PORT, or empty for loopback.
	Listen string
	// Token, if set, must come with every request. "auto" makes one up.
	Token string
	// OnListen gets the page's address.
	OnListen func(url string)
}

// Run serves until ctx ends. An error is one line with a cause and a remedy.
func Run(ctx context.Context, opts Options) error {
	runs, err := openRuns(opts.Dir, opts.Newest)
	if err != nil {
		return err
	}
	listener, err := listen(opts.Listen, opts.Token)
	if err != nil {
		return err
	}
	gate, page := newGate(opts.Listen, listener.Addr().(*net.TCPAddr), opts.Token), url.URL{Scheme: "http", Path: "/"}
	if opts.Token == "auto" {
		gate.token = rand.Text()
		page.RawQuery = "token=" + gate.token
	}
	page.Host = gate.address()
	if opts.OnListen != nil {
		opts.OnListen(page.String())
	}
	server := &http.Server{
		Handler: gate.guard(routes(runs)), ReadHeaderTimeout: timeout, WriteTimeout: timeout, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func listen(address, token string) (net.Listener, error) {
	if address == "" {
		// On a shared node, somebody else may have the usual port.
		if listener, err := net.Listen("tcp", defaultAddress); err == nil {
			return listener, nil
		}
		address = "127.0.0.1:0"
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot use --listen %q: %w; write it like %s", address, err, defaultAddress)
	} else if !resolved.IP.IsLoopback() && token == "" {
		return nil, fmt.Errorf("--listen %s lets other machines in; add --token auto, or listen on %s", address, defaultAddress)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen another address or port", err)
	}
	return listener, nil
}

func routes(runs *runs) http.Handler {
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(metrics.Collector(func() []*follow.View { return slices.Collect(maps.Values(runs.current())) }))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	mux.HandleFunc("GET /events", func(w http.ResponseWriter, r *http.Request) { stream(w, r, runs) })
	mux.HandleFunc("GET /live.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
		_, _ = w.Write(html.Script)
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		page, err := runs.page(r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_ = page.Write(w) // Only a client that has gone can make it fail.
	})
	return mux
}
