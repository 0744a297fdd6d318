package serve

import (
	"context"
	"net"
	"net/http"
	"sync"
)

// noUser stands for a socket's user where the kernel cannot say.
const noUser = -1

type peerKey struct{}

// withPeer asks the kernel about a connection once, and only if a request needs it.
func withPeer(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, peerKey{}, sync.OnceValue(func() int {
		return socketUser(c.RemoteAddr().(*net.TCPAddr), c.LocalAddr().(*net.TCPAddr))
	}))
}

// peerOf gives the user at the other end of a request, who is known only on this machine.
func peerOf(r *http.Request) int { return r.Context().Value(peerKey{}).(func() int)() }

// listenerUser shows whether the kernel can tell this process's user from the others at all.
func listenerUser(bound *net.TCPAddr) int {
	nowhere := &net.TCPAddr{IP: net.IPv6unspecified}
	if bound.IP.To4() != nil {
		nowhere.IP = net.IPv4zero
	}
	return socketUser(bound, nowhere)
}
