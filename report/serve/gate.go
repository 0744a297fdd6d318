package serve

import (
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
)

// gate keeps out other users, and pages on other sites.
type gate struct {
	bound *net.TCPAddr
	// named is the host as --listen gave it, and own is this machine's name.
	named, own, token string
}

func newGate(listen string, bound *net.TCPAddr, token string) *gate {
	g := &gate{bound: bound, token: token}
	g.named, _, _ = net.SplitHostPort(listen)
	g.own, _ = os.Hostname()
	return g
}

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
	// Beyond loopback there is a token, so the machine's name may have any domain.
	return host != "" &&
		(strings.EqualFold(host, "localhost") || strings.EqualFold(host, g.named) || !g.bound.IP.IsLoopback() && short(host) == short(g.own))
}

func (g *gate) matches(token string) bool {
	return subtle.ConstantTimeCompare([]byte(token), []byte(g.token)) == 1
}

func (g *gate) admits(w http.ResponseWriter, r *http.Request) bool {
	// Servers on other ports of one host share its cookies.
	name := fmt.Sprint("gpuprof-", g.bound.Port)
	if g.token == "" || g.matches(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")) {
		return true
	}
	if g.matches(r.URL.Query().Get("token")) {
		http.SetCookie(w,
			&http.Cookie{Name: name, Value: url.QueryEscape(g.token), Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
		return true
	}
	cookie, err := r.Cookie(name)
	if err != nil {
		return false
	}
	token, _ := url.QueryUnescape(cookie.Value)
	return g.matches(token)
}

func (g *gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"} {
			w.Header().Set(name, value)
		}
		switch {
		case !g.knows(r.Host):
			http.Error(w,
				"gpuprof does not answer to that host name; use localhost, or the name that --listen was given",
				http.StatusForbidden)
		case !g.admits(w, r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this needs the server's token; add ?token=... to the address, or send it as a bearer token",
				http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
