package serve

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
)

// gate keeps out other users, and pages on other sites.
type gate struct {
	bound *net.TCPAddr
	// named is the host as --listen gave it, and own is this machine's name.
	named, own string
	// These are never empty.
	token, cookieKey string
	// owner is the one user who needs no token, or noUser.
	owner int
}

// newGate takes the token as Options has it.
func newGate(listen string, bound *net.TCPAddr, token string) *gate {
	g := &gate{bound: bound, token: token, cookieKey: rand.Text(), owner: noUser}
	if isMadeUp(token) {
		g.token = rand.Text()
	}
	if token == "" && listenerUser(bound) == os.Geteuid() {
		g.owner = os.Geteuid()
	}
	g.named, _, _ = net.SplitHostPort(listen)
	g.own, _ = os.Hostname()
	return g
}

func isMadeUp(token string) bool { return token == "" || token == "auto" }

func (g *gate) address() string {
	if g.bound.IP.IsUnspecified() {
		return net.JoinHostPort(g.own, fmt.Sprint(g.bound.Port))
	}
	return g.bound.String()
}

// knows refuses a name that a stranger has pointed at this address. Any port will do, for the sake of `ssh -L`.
func (g *gate) knows(header string) bool {
	host := strings.TrimSuffix((&url.URL{Host: header}).Hostname(), ".")
	if ip := net.ParseIP(host); ip != nil {
		return ip.IsLoopback() || !g.bound.IP.IsLoopback()
	}
	short := func(name string) string { return strings.ToLower(strings.Split(name, ".")[0]) }
	// Beyond loopback everybody needs the token, so the machine's name may have any domain.
	return host != "" &&
		(strings.EqualFold(host, "localhost") || strings.EqualFold(host, g.named) || !g.bound.IP.IsLoopback() && short(host) == short(g.own))
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// cookieFor is of use only to one user of this machine. A browser gives its cookies to servers on every port of a
// host, which may be anybody's, so the token itself must not be one.
func (g *gate) cookieFor(user int) *http.Cookie {
	signature := hmac.New(sha256.New, []byte(g.cookieKey))
	_, _ = fmt.Fprint(signature, user)
	return &http.Cookie{
		Name: fmt.Sprint("gpuprof-", g.bound.Port), Value: hex.EncodeToString(signature.Sum(nil)),
		Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode,
	}
}

// admits also gives the token that the links of a page need for this reader.
func (g *gate) admits(w http.ResponseWriter, r *http.Request) (linkToken string, isAdmitted bool) {
	if same(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), g.token) {
		return g.token, true
	}
	hasToken, user := same(r.URL.Query().Get("token"), g.token), peerOf(r)
	if user == noUser {
		return g.token, hasToken
	}
	cookie := g.cookieFor(user)
	switch sent, err := r.Cookie(cookie.Name); {
	case hasToken:
		http.SetCookie(w, cookie)
		return g.token, true
	case user == g.owner:
		return "", true
	default:
		return g.token, err == nil && same(sent.Value, cookie.Value)
	}
}

var headers = map[string]string{
	"Cache-Control":                "no-store",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

// guard passes a request on with the token that its links need, or an empty one, in its query.
func (g *gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		if !g.knows(r.Host) {
			http.Error(w,
				"gpuprof does not answer to that host name; use localhost, or the name that --listen was given",
				http.StatusForbidden)
			return
		}
		linkToken, isAdmitted := g.admits(w, r)
		if !isAdmitted {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this needs the server's token; add ?token=... to the address, or send it as a bearer token",
				http.StatusUnauthorized)
			return
		}
		query := r.URL.Query()
		query.Set("token", linkToken)
		r = r.Clone(r.Context())
		r.URL.RawQuery = query.Encode()
		next.ServeHTTP(w, r)
	})
}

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
