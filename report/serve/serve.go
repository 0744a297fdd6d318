// Package serve shows runs in the browser while they are recorded, and to Prometheus. docs/live.md describes it.
//
// It is gpuprof's own plumbing, and not meant for users.
package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	defaultAddress = "127.0.0.1:7719"
	// timeout is for a client that does not send its request, or take the answer.
	timeout = 20 * time.Second
)

// Options says what to serve, and to whom.
type Options struct {
	// Dir is a run, or has runs below it, or is a store. It may be empty as yet.
	Dir string
	// MoreDirs have further runs, or parts of the same one.
	MoreDirs []string
	// Newest serves only the newest of those, if there is one.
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
	runs, err := openRuns(append([]string{opts.Dir}, opts.MoreDirs...), opts.Newest)
	if err != nil {
		return err
	}
	if opts.Token == "" && runs.checkPrivacy() != nil {
		opts.Token = "auto"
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
	runs.token, page.Host = gate.token, gate.address()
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
