//go:build linux && cgo

package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// viewEvery spaces out looks that cost a process each. No view changes more often.
const viewEvery = 200 * time.Millisecond

func onPath(t *testing.T, program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		tracertest.Skip(t, "there is no %s; run `make test`", program)
	}
	return path
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// background starts a command, which the test's end kills unless it has been waited for.
func background(t *testing.T, command *exec.Cmd) {
	t.Helper()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if command.ProcessState == nil {
			_ = command.Process.Kill()
			_ = command.Wait()
		}
	})
}

// terminal is a shell in a tmux server of its own.
type terminal struct {
	t      *testing.T
	socket string
}

func openTerminal(t *testing.T, dir string) terminal {
	term := terminal{t, filepath.Join(t.TempDir(), "tmux")}
	term.tmux("-f", "/dev/null", "-u", "new-session", "-d", "-x", "80", "-y", "24", "-c", dir, "env", "-u", "NO_COLOR", "PS1=$ ", "sh")
	t.Cleanup(func() { term.tmux("kill-server") })
	return term
}

func (term terminal) tmux(args ...string) string {
	term.t.Helper()
	return string(output(term.t, exec.Command(onPath(term.t, "tmux"), append([]string{"-S", term.socket}, args...)...)))
}

func (term terminal) press(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

// await gives the groups of the first screen that matches.
func (term terminal) await(pattern string) (match []string) {
	term.t.Helper()
	var screen string
	defer func() {
		if match == nil {
			term.t.Log(screen)
		}
	}()
	eventually(term.t, pattern, func() bool {
		screen = term.tmux("capture-pane", "-p")
		match = regexp.MustCompile(pattern).FindStringSubmatch(screen)
		if match == nil {
			time.Sleep(viewEvery)
		}
		return match != nil
	})
	return match
}

// serving starts `gpuprof serve` in dir, and gives the address that it prints.
func serving(t *testing.T, dir string, args ...string) (*exec.Cmd, *url.URL) {
	server := exec.Command(binary, append([]string{"serve"}, args...)...)
	server.Dir = dir
	said, _ := server.StderrPipe()
	background(t, server)
	line, _ := bufio.NewReader(said).ReadString('\n')
	address, err := url.Parse(strings.TrimSpace(strings.TrimPrefix(line, "gpuprof: serving at ")))
	if err != nil || address.Host == "" {
		t.Fatalf("it said %q", line)
	}
	return server, address
}

func fetch(address string) string {
	response, err := http.Get(address)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func number(text string) int {
	n, _ := strconv.Atoi(strings.ReplaceAll(text, ",", ""))
	return n
}

// scraping starts a Prometheus, and gives a function that has the first value of a query, or is empty.
func scraping(t *testing.T, target, token string) func(query string) string {
	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", freePort(t))
	config := fmt.Sprintf("scrape_configs: [{job_name: gpuprof, scrape_interval: 1s, honor_labels: true, authorization: {credentials: %q}, static_configs: [{targets: [%q]}]}]", token, target)
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	prometheus := exec.Command(onPath(t, "prometheus"), "--config.file=config", "--storage.tsdb.path=data", "--web.listen-address="+address)
	prometheus.Dir = dir
	background(t, prometheus)
	return func(query string) string {
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		if json.Unmarshal([]byte(fetch("http://"+address+"/api/v1/query?query="+url.QueryEscape(query))), &answer) != nil || len(answer.Data.Result) == 0 {
			return ""
		}
		return fmt.Sprint(cmp.Or(answer.Data.Result[0].Value[1], any("")))
	}
}
