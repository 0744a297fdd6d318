package serve

import (
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func TestOnlyAnOpenSocketHasAUser(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ip     net.IP
		family int
	}{
		"IPv4":   {net.IPv4(127, 0, 0, 1), unix.AF_INET},
		"IPv6":   {net.IPv6loopback, unix.AF_INET6},
		"mapped": {net.IPv4(127, 0, 0, 1), unix.AF_INET6},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: c.ip})
			if err != nil {
				tracertest.Skip(t, "this test needs %s: %v", name, err)
			}
			defer func() { _ = listener.Close() }()
			bound := listener.Addr().(*net.TCPAddr)
			client, err := unix.Socket(c.family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				tracertest.Skip(t, "this test needs %s: %v", name, err)
			}
			var to unix.Sockaddr = &unix.SockaddrInet6{Addr: [16]byte(c.ip), Port: bound.Port}
			if c.family == unix.AF_INET {
				to = &unix.SockaddrInet4{Addr: [4]byte(c.ip.To4()), Port: bound.Port}
			}
			if err := unix.Connect(client, to); err != nil && err != unix.EINTR {
				t.Fatal(err)
			}
			served, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			want := func(state string, user int) {
				if got := socketUser(served.RemoteAddr().(*net.TCPAddr), bound); got != user {
					t.Errorf("%s, it is user %d's, want %d", state, got, user)
				}
			}
			if got := listenerUser(bound); got != os.Geteuid() {
				t.Errorf("the listener is user %d's", got)
			}
			want("open", os.Geteuid())
			_ = unix.Shutdown(client, unix.SHUT_WR)
			_, _ = io.ReadAll(served)
			want("with its request sent", os.Geteuid())
			_ = unix.Close(client)
			want("closed", noUser)
			_ = served.Close()
			want("in TIME_WAIT", noUser)
		})
	}
}
