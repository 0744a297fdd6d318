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

func TestWhoGetsIn(t *testing.T) {
	for _, c := range []struct {
		bound, token, host, query, header, cookie string
		status                                    int
	}{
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
		{token: "s", cookie: "gpuprof-9=s", status: 200},
		{token: "s", query: "token=s", host: "rebound.example", status: 403},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "login1.cluster.example:9", status: 200},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "192.0.2.1", status: 200},
		{bound: "0.0.0.0", token: "s", query: "token=s", host: "rebound.example", status: 403},
	} {
		g := gate{bound: &net.TCPAddr{IP: net.ParseIP(cmp.Or(c.bound, "127.0.0.1")), Port: 9}, own: "login1", token: c.token}
		request, answer := httptest.NewRequest("GET", "/metrics?"+c.query, nil), httptest.NewRecorder()
		request.Host, request.Header = cmp.Or(c.host, "127.0.0.1:9"), http.Header{"Authorization": {c.header}, "Cookie": {c.cookie}}
		if g.guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(answer, request); answer.Code != c.status {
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
