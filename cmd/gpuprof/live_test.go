//go:build linux && cgo

package main

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// liveRun is a job that goes on until it is stopped, with a terminal and a server on it.
// What a browser does with the server's pages is tested in report/internal/html/browser.
type liveRun struct {
	*invocation
	term    terminal
	server  *exec.Cmd
	address *url.URL
}

const liveToken = "a secret"

var htmlTag = regexp.MustCompile(`<[^>]*>`)

// viewed names no directory to either view, which must find the run.
func viewed(t *testing.T, job *invocation) *liveRun {
	background(t, job.Cmd)
	eventually(t, "a manifest", func() bool { found, _ := filepath.Glob(job.runDir() + "/manifest-*"); return found != nil })
	r := &liveRun{invocation: job, term: openTerminal(t, job.Dir)}
	r.term.press("stty -g >before; "+binary+" watch; echo status $?; stty -g | cmp - before && echo restored", "Enter")
	r.server, r.address = serving(t, job.Dir, "--listen", "127.0.0.1:0", "--token", liveToken)
	return r
}

func (r *liveRun) metrics() string {
	return fetch(r.address.String() + "metrics?token=" + url.QueryEscape(liveToken))
}

// page gives the markup of the run's page, or with a host's name, of that node's.
func (r *liveRun) page(node string) string {
	return fetch(r.address.String() + "?" + url.Values{"token": {liveToken}, "node": {node}}.Encode())
}

// awaitPage gives the groups of the first page whose words match.
func (r *liveRun) awaitPage(node, pattern string) (match []string) {
	r.t.Helper()
	eventually(r.t, pattern, func() bool {
		words := strings.Join(strings.Fields(htmlTag.ReplaceAllString(r.page(node), " ")), " ")
		match = regexp.MustCompile(pattern).FindStringSubmatch(words)
		return match != nil
	})
	return match
}

func (r *liveRun) stepsInPage() string { return r.awaitPage("", ` Steps ([\d,]+)`)[1] }

func (r *liveRun) wantStepsToRise(where string, steps func() string) {
	r.t.Helper()
	first := number(steps())
	eventually(r.t, "more steps in "+where, func() bool {
		time.Sleep(viewEvery)
		return number(steps()) > max(first, 5)
	})
}

func (r *liveRun) wantEveryViewToFollow() {
	r.wantStepsToRise("the terminal", func() string {
		return r.term.await(`(?s)LIVE\nstep ([\d,]+).*steps/s.* now: .*p50.*data wait.*[▁-█]{3}.*launch [\d.<].*work.*busy.*q quit`)[1]
	})
	r.wantStepsToRise("the page", r.stepsInPage)
	metrics := r.metrics()
	promtool := exec.Command(onPath(r.t, "promtool"), "check", "metrics")
	promtool.Stdin = strings.NewReader(metrics)
	if said, err := promtool.CombinedOutput(); err != nil || len(said) > 0 || strings.Contains(metrics, `phase="graph"`) {
		r.t.Errorf("promtool: %v: %s\n%s", err, said, metrics)
	}
}

func (r *liveRun) wantPrometheusToFollow() {
	query := scraping(r.t, r.address.Host, liveToken)
	r.wantStepsToRise("Prometheus", func() string {
		return query(`max(gpuprof_step_completed_total{job=~".+", job!="gpuprof"})`)
	})
	for _, expression := range []string{
		`gpuprof_gpu_busy_ratio{uuid=~"GPU-.*"} > gpuprof_gpu_sm_active_ratio`,
		`gpuprof_step_phase_duration_seconds{phase="backward", quantile="0.5"} > 0.01`,
		`gpuprof_call_duration_seconds_count{api="cuLaunchKernel"} > 0`,
	} {
		eventually(r.t, expression, func() bool { return query(expression) != "" })
	}
}

// wantStaleWhileStopped stops a process of the test's own.
func (r *liveRun) wantStaleWhileStopped(pid int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	defer func() { _ = syscall.Kill(pid, syscall.SIGCONT) }()
	r.term.await(`STALE \d.*\nNo word from .* for \d`)
	r.awaitPage("", `stale No word from .* for \d+`)
	host, _ := os.Hostname()
	if page := r.page(host); !regexp.MustCompile(`data-label="throttled by"[^>]*>-<`).MatchString(page) {
		r.t.Errorf("a stale node's page is\n%s", page)
	}
	if metrics := r.metrics(); strings.Contains(metrics, "gpuprof_gpu_busy_ratio") || !strings.Contains(metrics, `state="stale"`) {
		r.t.Errorf("a stale run has\n%s", metrics)
	}
}

func (r *liveRun) wantEveryViewToSeeTheEnd() {
	r.wait(0)
	counted := message.NewPrinter(language.English).Sprint(r.report().Steps.Count)
	r.term.await(fmt.Sprintf(`FINISHED\nstep %s\b`, counted))
	r.awaitPage("", fmt.Sprintf(`finished .* Steps %s `, counted))
	if err := r.server.Process.Signal(syscall.SIGTERM); err != nil || r.server.Wait() != nil {
		r.t.Errorf("the server ended with %v", r.server.ProcessState)
	}
	r.term.press("q")
	r.term.await(`status 0\nrestored`)
	if state := r.term.tmux("display", "-p", "#{alternate_on} #{cursor_flag}"); state != "0 1\n" {
		r.t.Errorf("the alternate screen and the cursor are %q", state)
	}
	wantPhrases(r.t, reads(r.t, 0, "watch", r.runDir()), "FINISHED step "+counted)
	if left, _ := filepath.Glob(r.runDir() + "/.live*"); left != nil {
		r.t.Errorf("%q is left", left)
	}
}

func TestLiveViewsOfRealPyTorch(t *testing.T) {
	t.Parallel()
	env, nvml := tracertest.NVML(t, ourCard)
	r := viewed(t, profiling(t, append(env, libraryPath(nvml, tracertest.CUDA(t, false))...), "--gpus", "all", "--", python(t), script(t, "until_stopped.py")))
	t.Cleanup(func() { _ = os.WriteFile(filepath.Join(r.Dir, "stop"), nil, 0o644) })
	r.wantEveryViewToFollow()
	r.wantPrometheusToFollow()
	r.term.await(`(?s)/5,000 \(\d+%\).* left .*loss 2\.25.*GPU-aaaa1111 +69% .* 92%`)
	r.awaitPage("", `of 5,000.*Time left.*Loss 2\.25`)

	// Views are prompt because they read the recorder's feed. They warn if they fall back on its tables.
	count, _ := os.ReadFile(filepath.Join(r.Dir, "count"))
	eventually(t, "the job's latest step, from the feed", func() bool {
		time.Sleep(viewEvery)
		return number(r.stepsInPage()) >= number(string(count)) && !strings.Contains(r.page(""), "lag by")
	})

	for pid, command := range descendants(t, r.Process.Pid) {
		if strings.HasSuffix(command, " recorder") {
			r.wantStaleWhileStopped(pid)
		}
	}
	r.term.await(`LIVE`)
	output(t, shell(r.Dir, "touch stop"))
	r.wantEveryViewToSeeTheEnd()
}

func TestLiveViewsOfTheDemo(t *testing.T) {
	t.Parallel()
	r := viewed(t, gpuprof(t, nil, "demo", "-o", "run", "--live", "--scenario", "straggler", "--duration", "1h"))
	piped := gpuprof(t, nil, "watch", r.runDir())
	printed, err := os.Create(filepath.Join(piped.Dir, "printed"))
	succeed(t, err)
	defer func() { _ = printed.Close() }()
	piped.Stdout = printed
	lines := func() string { text, _ := os.ReadFile(printed.Name()); return string(text) }
	background(t, piped.Cmd)
	r.wantEveryViewToFollow()

	r.term.await(`(?s)SIMULATED LIVE.*NCCL \d.*PCIe \d.*▸GPU-sim0.*▸rank 0.*rank 3.*! Rank 2 .* straggler`)
	metrics := names{}
	eventually(t, "a finding's metric", func() bool { return strings.Contains(r.metrics(), "gpuprof_finding") })
	for _, series := range regexp.MustCompile(`(?m)^(\w+)\{(.*)\}`).FindAllStringSubmatch(r.metrics(), -1) {
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(series[2], -1) {
			metrics[series[1]+" "+label[1]] = true
		}
	}
	metrics.wantKept(t, "metrics")
	r.term.press("Down", "j")
	r.term.await(`(?s)\nrank 2 now.*▸GPU-sim2.*▸rank 2`)
	r.term.press("r")
	r.term.await(`(?s)p50 \d.*window: last \d+ ?[sm]`)
	coloured := r.term.tmux("capture-pane", "-p", "-e")
	if err := os.WriteFile(filepath.Join(t.ArtifactDir(), "watch.ansi"), []byte(coloured), 0o644); err != nil || !strings.Contains(coloured, "\x1b[32m") {
		t.Errorf("%v: there is no colour in %q", err, coloured)
	}
	r.term.press("a")
	for _, size := range [][2]int{{120, 40}, {60, 16}, {80, 24}} {
		r.term.tmux("resize-window", "-x", fmt.Sprint(size[0]), "-y", fmt.Sprint(size[1]))
		r.term.await(fmt.Sprintf(`^.{%d}LIVE\n(.*\n){%d}q quit.*whole run\n$`, size[0]-len("LIVE"), size[1]-2))
	}
	plain := openTerminal(t, r.Dir)
	plain.press("NO_COLOR=1 "+binary+" watch run", "Enter")
	if plain.await(`straggler`); strings.Contains(plain.tmux("capture-pane", "-p", "-e"), "\x1b[3") {
		t.Error("there is colour, despite NO_COLOR")
	}

	simulated := filepath.Join(r.Dir, "older", "<b>one")
	reads(t, 0, "demo", "-o", simulated, "--duration", "8s")
	_, list := serving(t, "/", "--listen", "127.0.0.1:0", r.Dir)
	wantPhrases(t, fetch(list.String()), `href="./?run=run">run</a>`, `<b class="badge live">live`, `older/&lt;b&gt;one</a>`, `<b class="badge">finished`)
	wantPhrases(t, fetch(list.String()+"?run="+url.QueryEscape("older/<b>one")), "39 steps in each of 4 processes", "All runs")
	wantPhrases(t, fetch(list.String()+"?run="+url.QueryEscape(simulated)), "no such run")
	wantPhrases(t, fetch(list.String()+"metrics"), `state="live"`)

	eventually(t, "piped lines", func() bool { return strings.Count(lines(), "LIVE  step") >= 5 })
	if err := r.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	r.wantEveryViewToSeeTheEnd()
	piped.wait(0)
	if lines := lines(); strings.Contains(lines, "\x1b") || strings.Count(lines, "finding straggler") != 1 {
		t.Errorf("piped, it printed\n%s", lines)
	}
}
