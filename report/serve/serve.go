// Package serve shows runs in the browser while they are recorded, and to Prometheus. docs/live.md describes it.
package serve

import (
	"context"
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
	// Dirs are runs or their parts, or have runs below them, or are one store. They may be empty as yet.
	Dirs []string
	// Newest serves only the newest of those, if there is one.
	Newest bool
	// Listen is HOST:PORT, or empty for loopback.
	Listen string
	// Token, if set, must come with every request. "auto" makes one up.
	// Otherwise one is made up too, which only this process's user can do without.
	Token string
	// OnListen gets the page's address for this process's user.
	OnListen func(url string)
	// OnShare then gets the address for other users, if they need another.
	OnShare func(url string)
}

// Run serves until ctx ends. An error is one line with a cause and a remedy.
func Run(ctx context.Context, opts Options) error {
	runs, err := openRuns(opts.Dirs, opts.Newest)
	if err != nil {
		return err
	}
	listener, err := listen(opts.Listen, opts.Token)
	if err != nil {
		return err
	}
	gate := newGate(opts.Listen, listener.Addr().(*net.TCPAddr), opts.Token)
	opts.announce(gate)
	server := &http.Server{
		Handler: gate.guard(routes(runs)), ReadHeaderTimeout: timeout, WriteTimeout: timeout, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: withPeer,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// announce does not repeat a token that the user chose, since it outlives this server.
func (opts Options) announce(g *gate) {
	tell := func(to func(string), query string) {
		if to != nil {
			to((&url.URL{Scheme: "http", Host: g.address(), Path: "/", RawQuery: query}).String())
		}
	}
	switch {
	case !isMadeUp(opts.Token):
		tell(opts.OnListen, "")
	case g.owner == noUser:
		tell(opts.OnListen, "token="+g.token)
	default:
		tell(opts.OnListen, "")
		tell(opts.OnShare, "token="+g.token)
	}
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
