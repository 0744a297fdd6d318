//go:build linux && cgo

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const listedRuns = `[...document.querySelectorAll(".fleet tbody tr")].map(row => row.cells[0].firstChild.textContent).join(", ")`

func (b *browser) awaitListed(names string) {
	b.t.Helper()
	eventually(b.t, names, func() bool {
		listed, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](listedRuns))
		return listed == names
	})
}

func TestTheFleetsPage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server, address := serving(t, dir, "--listen", "127.0.0.1:0", "--token", "auto")
	b := openBrowser(t, address.String())
	b.awaitText("#runs", "There is no run here yet")
	b.focus("#search")
	b.press("input_")

	for name, scenario := range map[string]string{"fine": "healthy", "starved": "input-bound", "cut": "healthy"} {
		reads(t, 0, "demo", "-o", filepath.Join(dir, "."+name, "a", "b"), "--scenario", scenario, "--duration", "20s")
	}
	gpuprof(t, nil, "run", "-o", filepath.Join(dir, "crashed"), "--", "sh", "-c", "exit 3").finish(3)
	output(t, shell(dir, `truncate -s 100 .cut/a/b/spans/*; mv .cut/a/b cut; mv .starved/a/b starved; ln -s .fine/a/b fine
		mkdir junk; echo '{' >junk/manifest-a.json`))
	b.awaitText("#runs", "junk")
	b.await(`!document.querySelector("#runs").innerText.includes("being read")`)
	wantPhrases(t, b.text("#runs"), "sh -c 'exit 3' failed exited 3", "damaged 1 damaged file", "junk unreadable", "unexpected end of JSON")
	if os.Getuid() == 0 {
		b.want(`[...document.querySelectorAll("td.by-user")].map(cell => cell.innerText).filter(user => user != "-")`, "root")
	}

	// What was typed before the runs came is still there, and so is the focus.
	b.press("bound" + kb.Enter)
	b.awaitListed("starved")
	b.do(chromedp.Navigate(address.String()))
	b.click("#sort-wasted")
	b.awaitText(".fleet tbody tr", "starved", "input_bound")
	b.want(`/\d+% \d+% 0\.0\d+ input_bound/.test(document.querySelector(".fleet tbody tr").innerText.replace(/\s+/g, " "))`, "true")
	b.click("#sort-name")
	b.awaitListed("crashed, cut, fine, junk, starved")
	b.click("#sort-name")
	b.awaitListed("starved, junk, fine, cut, crashed")
	b.keepPicture("fleet")
	b.wantFitForAPhone()

	// fetch has no cookie.
	wantPhrases(t, fetch(b.value(`document.querySelector(".fleet td a").href`)), "Input-bound")
	b.do(chromedp.Navigate("http://" + address.Host + "/?run=cut"))
	b.awaitText("header", "damaged", "This report is incomplete")
	wantPhrases(t, fetch(b.value("location.href")), "This report is incomplete")

	for range 7 {
		tab, closeTab := chromedp.NewContext(b.ctx)
		defer closeTab()
		b.must(chromedp.Do(tab, chromedp.Navigate(address.String()+"&run=crashed")))
		loading, cancel := context.WithTimeout(tab, 30*time.Second)
		defer cancel()
		b.must(chromedp.Do(loading, chromedp.WaitVisible(chromedp.CSS(".badge.bad"))))
	}
	b.bringToFront()
	succeed(t, os.RemoveAll(filepath.Join(dir, "cut")))
	b.awaitText("#connection", "there is no such run here")
	stop(t, server)
	b.awaitText("#connection", "The server cannot be reached")
	serving(t, dir, "--listen", address.Host, "--token", "another", ".")
	b.awaitText("#connection", "no longer takes this page's token")
}

func stop(t *testing.T, server *exec.Cmd) {
	if err := server.Process.Signal(syscall.SIGTERM); err != nil || server.Wait() != nil {
		t.Errorf("the server ended with %v", server.ProcessState)
	}
}

func TestTheStoresPage(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir, run := t.TempDir(), filepath.Join(t.TempDir(), "run")
	reads(t, 0, "demo", "-o", run, "--scenario", "input-bound", "--duration", "20s")
	output(t, shell(run, `sed -i 's/"run_id": *"[^"]*"/"run_id": "slurm-7"/' manifest-*`))
	summary, err := report.Load(run)
	succeed(t, err)
	own, text, _ := summary.Status(false)
	keep := func(id int, state string, age time.Duration) {
		end := time.Now().Add(-age)
		succeed(t, store.Put(dir, store.Job{
			Job:  trace.Job{Scheduler: "slurm", ID: fmt.Sprint(id), User: new("trainer"), Name: new("<b>sweep")},
			Node: "n1", UID: 4242, State: &state, Start: end.Add(-time.Minute), End: end, Own: own, Text: text, RunDir: run,
		}))
	}
	keep(7, "COMPLETED", time.Hour)
	keep(8, "TIMEOUT", 2*time.Hour)
	keep(9, "COMPLETED", 60*24*time.Hour)

	// One of this job's nodes has ended, and the other has not.
	for node, isRunning := range map[string]bool{"n1": false, "n2": true} {
		succeed(t, store.Put(dir, store.Job{
			Job: trace.Job{Scheduler: "slurm", ID: "6"}, Node: node, UID: 4242, IsRunning: isRunning, Start: time.Now().Add(-3 * time.Hour), End: time.Now(),
		}))
	}
	_, address := serving(t, "/", "--listen", "127.0.0.1:0", dir)
	if open := fetchAs(t, nobody, "http://"+address.Host); !strings.Contains(open, "needs the server's token") {
		t.Errorf("other users' jobs are open to anybody: %.200s", open)
	}
	b := openBrowser(t, address.String())
	b.awaitListed("7 <b>sweep, 8 <b>sweep, 6")
	wantPhrases(t, b.text("#runs"), "finished", "timeout", "6 live", "trainer", "input_bound")
	b.value(`document.querySelector("#days").value = 90`)
	b.click("form button")
	b.awaitListed("7 <b>sweep, 8 <b>sweep, 6, 9 <b>sweep")
	kept := b.value(`document.querySelectorAll(".fleet td a")[1].href`)
	b.click(".fleet td a")
	b.awaitText("#allocation", "Job 7", "COMPLETED", "used allocated")
	b.click("#captured-21")
	b.awaitText("#step", "simulated_wgrad")

	// Its directory has another job in it.
	b.do(chromedp.Navigate(kept))
	b.awaitText("main", "what the store kept", "TIMEOUT", "ask for more time", "Bottleneck: Input-bound")
	b.wantFitForAPhone()
}
