//go:build linux && cgo

package main

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// liveRun is a job that goes on until it is stopped, with all three views on it.
type liveRun struct {
	*invocation
	term    terminal
	server  *exec.Cmd
	address *url.URL
	query   func(string) string
	browser *browser
}

const (
	liveToken   = "a secret"
	stepsInPage = `document.querySelector(".tiles span")?.innerText == "Steps" ? document.querySelector(".tiles b").innerText : 0`
)

// viewed names no directory to either view, which must find the run.
func viewed(t *testing.T, job *invocation) *liveRun {
	background(t, job.Cmd)
	eventually(t, "a manifest", func() bool { found, _ := filepath.Glob(job.runDir() + "/manifest-*"); return found != nil })
	r := &liveRun{invocation: job, term: openTerminal(t, job.Dir)}
	r.term.press("stty -g >before; "+binary+" watch; echo status $?; stty -g | cmp - before && echo restored", "Enter")
	r.server, r.address = serving(t, job.Dir, "--listen", "127.0.0.1:0", "--token", liveToken)
	r.query = scraping(t, r.address.Host, liveToken)
	r.browser = openBrowser(t, r.address.String()+"?token="+url.QueryEscape(liveToken))
	return r
}

func (r *liveRun) metrics() string {
	return fetch(r.address.String() + "metrics?token=" + url.QueryEscape(liveToken))
}

func (r *liveRun) wantStepsToRise(where string, steps func() string) {
	r.t.Helper()
	first := number(steps())
	eventually(r.t, "more steps in "+where, func() bool { return number(steps()) > max(first, 5) })
}

func (r *liveRun) wantEveryViewToFollow() {
	t, b := r.t, r.browser
	r.wantStepsToRise("the terminal", func() string {
		return r.term.await(`(?s)LIVE\nstep ([\d,]+).*steps/s.* now: .*p50.*data wait.*[▁-█]{3}.*launch [\d.<].*work.*busy.*q quit`)[1]
	})
	b.value("window.loadedOnce = true")
	r.wantStepsToRise("the page", func() string { return b.value(stepsInPage) })
	b.want(`new URLSearchParams(location.search).get("token")`, liveToken)
	b.click("#map-busy")
	for _, focused := range []string{"#chart", "#gpus svg.plot", "#from", ".map a"} {
		b.focus(focused)
		r.wantStepsToRise("the page", func() string { return b.value(stepsInPage) })
		b.want(`document.activeElement == document.querySelector("`+focused+`")`, "true")
	}
	b.want(`Number(document.querySelector("#to").value) > 5`, "true")

	r.wantStepsToRise("Prometheus", func() string { return r.query(`max(gpuprof_step_completed_total{job=~".+", job!="gpuprof"})`) })
	eventually(t, "a card in Prometheus", func() bool {
		return r.query(`gpuprof_gpu_busy_ratio{uuid=~"GPU-.*"} > gpuprof_gpu_sm_active_ratio`) != ""
	})
	for _, query := range []string{`gpuprof_step_phase_duration_seconds{phase="backward", quantile="0.5"} > 0.01 < 0.06`, `gpuprof_call_duration_seconds_count{api="cuLaunchKernel"} > 0`} {
		eventually(t, query, func() bool { return r.query(query) != "" })
	}
	promtool := exec.Command(onPath(t, "promtool"), "check", "metrics")
	promtool.Stdin = strings.NewReader(r.metrics())
	if said, err := promtool.CombinedOutput(); err != nil || len(said) > 0 || strings.Contains(r.metrics(), `phase="graph"`) {
		t.Errorf("promtool: %v: %s\n%s", err, said, r.metrics())
	}

	stop(t, r.server)
	r.browser.await(`!document.querySelector("#connection").hidden`)
	r.server, _ = serving(t, r.Dir, "--listen", r.address.Host, "--token", liveToken)
	r.wantStepsToRise("the page, after a restart", func() string { return b.value(stepsInPage) })
	b.want(`[window.loadedOnce, document.querySelector("#connection").hidden, document.querySelector("#map-busy").checked, document.querySelector(".map .first").checkVisibility()]`, "true,true,true,false")
	b.keepPicture("run")
}

// wantStaleWhileStopped stops a process of the test's own.
func (r *liveRun) wantStaleWhileStopped(pid int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	defer func() { _ = syscall.Kill(pid, syscall.SIGCONT) }()
	r.term.await(`STALE \d+ s\nNo word from .* for \d+ s`)
	r.browser.await(`/stale No word from .* for \d+ s/.test(document.querySelector(".state").innerText)`)
	r.browser.do(chromedp.Navigate(r.browser.value(`document.querySelector(".map a").href`)))
	r.browser.want(`[...document.querySelectorAll("td[data-label='throttled by']")].map(cell => cell.innerText)`, "-")
	r.browser.do(chromedp.Navigate(r.address.String()))
	if metrics := r.metrics(); strings.Contains(metrics, "gpuprof_gpu_busy_ratio") || !strings.Contains(metrics, `state="stale"`) {
		r.t.Errorf("a stale run has\n%s", metrics)
	}
}

func (r *liveRun) wantEveryViewToSeeTheEnd() {
	r.wait(0)
	steps := r.report().Steps.Count
	r.term.await(fmt.Sprintf(`FINISHED\nstep %d\b`, steps))
	r.browser.await(`document.querySelector(".badge").innerText == "finished"`)
	r.browser.want(stepsInPage, fmt.Sprint(steps))
	r.browser.wantOnlyRequestsTo(r.address.String())
	r.term.press("q")
	r.term.await(`status 0\nrestored`)
	if state := r.term.tmux("display", "-p", "#{alternate_on} #{cursor_flag}"); state != "0 1\n" {
		r.t.Errorf("the alternate screen and the cursor are %q", state)
	}
	wantPhrases(r.t, reads(r.t, 0, "watch", r.runDir()), fmt.Sprintf("FINISHED step %d", steps))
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
	r.term.await(`(?s)/5,000 \(\d+%\).* left .*loss 2\.25.*GPU-aaaa1111 +69% .* 92%`)
	wantPhrases(t, r.browser.value(`document.querySelector(".tiles").innerText`), "of 5,000", "Time left", "Loss 2.25")

	var lags []time.Duration
	for range 5 {
		count, _ := os.ReadFile(filepath.Join(r.Dir, "count"))
		began, completed := time.Now(), regexp.MustCompile(`step_completed_total\{.*\} (\d+)`)
		eventually(t, "a step", func() bool { return number(completed.FindStringSubmatch(r.metrics())[1]) >= number(string(count)) })
		lags = append(lags, time.Since(began))
	}
	slices.Sort(lags)
	if t.Logf("steps showed after %v", lags); lags[2] > 4*time.Second {
		t.Error("the views lag")
	}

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
	r.term.await(`(?s)p50 \d.*window: last \d s`)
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

	r.browser.do(chromedp.Navigate(r.address.String() + r.browser.value(`document.querySelector(".map a").search`)))
	r.browser.await(`document.querySelectorAll("#history svg.plot").length == 7`)
	wantPhrases(t, r.browser.value("document.body.innerText"), "SIMULATED", "Job's RAM", "GPU-sim2-sim", "by switch", "sim_ib0/1 InfiniBand ACTIVE 400 Gb/s", "the job has 37 processes")
	r.browser.keepPicture("node")
	r.browser.wantFitForAPhone()

	simulated := filepath.Join(r.Dir, "older", "<b>one")
	reads(t, 0, "demo", "-o", simulated)
	_, list := serving(t, "/", "--listen", "127.0.0.1:0", r.Dir)
	wantPhrases(t, fetch(list.String()), `href="./?run=run">run</a>`, `<b class="badge live">live`, `older/&lt;b&gt;one</a>`, `<b class="badge">finished`)
	wantPhrases(t, fetch(list.String()+"?run="+url.QueryEscape("older/<b>one")), "455 steps", "All runs")
	wantPhrases(t, fetch(list.String()+"?run="+url.QueryEscape(simulated)), "no such run")
	wantPhrases(t, fetch(list.String()+"metrics"), `state="live"`)

	r.browser.do(chromedp.Navigate(r.address.String()))
	if err := r.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	r.wantEveryViewToSeeTheEnd()
	piped.wait(0)
	if lines := piped.stdout.String(); strings.Contains(lines, "\x1b") || strings.Count(lines, "finding straggler") != 1 || strings.Count(lines, "LIVE  step") < 5 {
		t.Errorf("piped, it printed\n%s", lines)
	}
}
