package serve

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const me, other, third = 1000, 1001, 1002

// knock gives the answer to a user, whose body is the token for links.
func knock(g *gate, user int, request *http.Request) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	request = request.WithContext(context.WithValue(request.Context(), peerKey{}, func() int { return user }))
	g.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.URL.Query().Get("token"))
	})).ServeHTTP(answer, request)
	return answer
}

func TestACookieIsNoUseToTheServerOnAnotherPort(t *testing.T) {
	t.Parallel()
	g := newGate("", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 9}, "a-secret")
	withToken := httptest.NewRequest("GET", "http://localhost:9/?token=a-secret", nil)
	if cookies := knock(g, noUser, withToken).Result().Cookies(); len(cookies) > 0 {
		t.Errorf("an unknown user got %v", cookies)
	}
	cookie := knock(g, other, withToken).Result().Cookies()[0]
	if strings.Contains(cookie.Value, "a-secret") {
		t.Errorf("the cookie is %v", cookie)
	}
	for user, status := range map[int]int{other: 200, third: 401, noUser: 401} {
		request := httptest.NewRequest("GET", "http://localhost:9/", nil)
		request.AddCookie(cookie)
		if got := knock(g, user, request).Code; got != status {
			t.Errorf("user %d got %d", user, got)
		}
	}
}

func TestTheOwnersLinksHaveNoToken(t *testing.T) {
	t.Parallel()
	g := &gate{bound: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, token: "s", owner: me}
	for query, want := range map[string]string{"": "", "token=stale": "", "token=s": "s"} {
		if got := knock(g, me, httptest.NewRequest("GET", "http://localhost/?"+query, nil)).Body.String(); got != want {
			t.Errorf("?%s gave %q", query, got)
		}
	}
}

func TestWhoGetsIn(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		bound, token, host, query, header, cookie string
		user, status                              int
	}{
		{user: other, status: 401},
		{user: other, query: "token=", header: "Bearer ", status: 401},
		{user: other, query: "token=made-up", status: 200},
		{user: other, header: "Bearer made-up", status: 200},
		{user: noUser, status: 401},
		{user: noUser, query: "token=made-up", status: 200},
		{token: "s", user: noUser, status: 401},
		{host: "localhost:9", status: 200},
		{host: "[::1]:9", status: 200},
		{host: "rebound.example", status: 403},
		{host: "localhost.example", status: 403},
		{host: "192.0.2.1", status: 403},
		{host: "login1", status: 403},
		{token: "s", status: 401},
		{token: "s", query: "token=", status: 401},
		{token: "s", query: "token=S", header: "Bearer ss", cookie: "gpuprof-9=x", status: 401},
		{token: "s", cookie: "gpuprof-10=s", status: 401},
		{token: "s", query: "token=s", status: 200},
		{token: "s", header: "Bearer s", status: 200},
		{token: "s", cookie: "gpuprof-9=s", status: 401},
		{token: "s", query: "token=s", host: "rebound.example", status: 403},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "login1.cluster.example:9", status: 200},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "192.0.2.1", status: 200},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "rebound.example", status: 403},
	} {
		g := gate{bound: &net.TCPAddr{IP: net.ParseIP(cmp.Or(c.bound, "127.0.0.1")), Port: 9}, own: "login1"}
		if g.token, g.owner = c.token, noUser; c.token == "" {
			g.token, g.owner = "made-up", me
		}
		request := httptest.NewRequest("GET", "/metrics?"+c.query, nil)
		request.Host, request.Header = cmp.Or(c.host, "127.0.0.1:9"), http.Header{"Authorization": {c.header}, "Cookie": {c.cookie}}
		if answer := knock(&g, cmp.Or(c.user, me), request); answer.Code != c.status {
			t.Errorf("%+v got %d", c, answer.Code)
		}
	}
}

// stuck is a client that never takes what it is sent.
type stuck struct {
	httptest.ResponseRecorder
	writing, release chan struct{}
}

func (s *stuck) Write([]byte) (int, error) {
	close(s.writing)
	<-s.release
	return 0, net.ErrClosed
}

func (s *stuck) WriteString(string) (int, error) { return s.Write(nil) }

func TestASlowClientHoldsUpNobody(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	describe := func(command string) {
		manifest := fmt.Sprintf(`{"format_version": 1, "closed": true, "command": [%q], "updated_at": %q}`, command, time.Now().Format(time.RFC3339Nano))
		if err := os.WriteFile(filepath.Join(dir, "manifest-a.json"), []byte(manifest), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	describe("first")
	runs, err := openRuns([]string{dir}, false)
	if err != nil {
		t.Fatal(err)
	}
	slow := &stuck{writing: make(chan struct{}), release: make(chan struct{})}
	defer close(slow.release)
	go routes(runs).ServeHTTP(slow, httptest.NewRequest("GET", "/events", nil))
	<-slow.writing

	server := httptest.NewServer(routes(runs))
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, "GET", server.URL+"/events", nil)
	response, err := server.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	events := bufio.NewReader(response.Body)
	for _, command := range []string{"first", "second", "third"} {
		describe(command)
		for line := ""; !strings.Contains(line, "<code>"+command); {
			if line, err = events.ReadString('\n'); err != nil {
				t.Fatalf("no event with %s: %v", command, err)
			}
		}
	}
}
