package browser_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/serve"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const listedRuns = `[...document.querySelectorAll(".fleet tbody tr")].map(row => row.cells[0].firstChild.textContent).join(", ")`

func (b *browser) awaitListed(names string) {
	b.t.Helper()
	Eventually(b.t, names, func() bool {
		listed, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](listedRuns))
		return listed == names
	})
}

// addOddRuns puts runs of every state in dir, each whole at once, and "junk" last.
func addOddRuns(t *testing.T, dir string) {
	elsewhere := func(scenario string) string { return Demo(t, t.TempDir(), scenario, 20*time.Second) }
	add := func(name, run string) { Must(t, os.Rename(run, filepath.Join(dir, name))) }

	Must(t, os.Symlink(elsewhere("healthy"), filepath.Join(dir, "fine")))
	add("starved", elsewhere("input-bound"))

	cut := elsewhere("healthy")
	spans, _ := filepath.Glob(filepath.Join(cut, "spans", "*"))
	Must(t, os.Truncate(spans[0], 100))
	add("cut", cut)

	m := Manifest("node1")
	m.Command, m.User, m.Exit.Code = []string{"sh", "-c", "exit 3"}, new("ada"), new(3)
	add("crashed", Record(t, t.TempDir(), m, trace.Rows{}))

	junk := t.TempDir()
	Must(t, os.WriteFile(filepath.Join(junk, "manifest-a.json"), []byte("{"), 0o644))
	add("junk", junk)
}

func TestTheFleetsPage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	address, stop := serving(t, serve.Options{Dirs: []string{dir}, Newest: true, Token: "auto"})
	b := openBrowser(t, address.String())
	b.awaitText("#runs", "There is no run here yet")
	b.focus("#search")
	b.press("input_")

	addOddRuns(t, dir)
	b.awaitText("#runs", "junk")
	b.await(`!document.querySelector("#runs").innerText.includes("being read")`)
	WantPhrases(t, b.text("#runs"), "sh -c 'exit 3' failed exited 3", "damaged 1 damaged file", "junk unreadable", "unexpected end of JSON")
	b.want(`[...document.querySelectorAll("td.by-user")].map(cell => cell.innerText).filter(user => user != "-")`, "ada")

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

	WantPhrases(t, fetch(t, b.value(`document.querySelector(".fleet td a").href`)), "Input-bound")
	b.do(chromedp.Navigate("http://" + address.Host + "/?run=cut"))
	b.awaitText("header", "damaged", "This report is incomplete")
	WantPhrases(t, fetch(t, b.value("location.href")), "This report is incomplete")

	// A browser opens at most six connections to a server, so no page may keep one.
	for range 7 {
		tab, closeTab := chromedp.NewContext(b.ctx)
		defer closeTab()
		b.must(chromedp.Do(tab, chromedp.Navigate(address.String()+"&run=crashed")))
		loading, cancel := context.WithTimeout(tab, Patience)
		defer cancel()
		b.must(chromedp.Do(loading, chromedp.WaitVisible(chromedp.CSS(".badge.bad"))))
	}
	b.bringToFront()
	Must(t, os.RemoveAll(filepath.Join(dir, "cut")))
	b.awaitText("#connection", "there is no such run here")
	stop()
	b.awaitText("#connection", "The server cannot be reached")
	serving(t, serve.Options{Dirs: []string{dir}, Listen: address.Host, Token: "another"})
	b.awaitText("#connection", "no longer takes this page's token")
}

func TestTheStoresPage(t *testing.T) {
	t.Parallel()
	dir, run := t.TempDir(), Demo(t, t.TempDir(), "input-bound", 20*time.Second)
	EditManifests(t, run, func(m *trace.Manifest) { m.RunID = "slurm-7" })
	own, text, _ := Load(t, run).Status(false)
	keep := func(id int, state string, age time.Duration) {
		end := time.Now().Add(-age)
		Must(t, store.Put(dir, store.Job{
			Job:  trace.Job{Scheduler: "slurm", ID: fmt.Sprint(id), User: new("trainer"), Name: new("<b>sweep")},
			Node: "n1", UID: uint32(os.Getuid()), State: &state, Start: end.Add(-time.Minute), End: end, Own: own, Text: text, RunDir: run,
		}))
	}
	keep(7, "COMPLETED", time.Hour)
	keep(8, "TIMEOUT", 2*time.Hour)
	keep(9, "COMPLETED", 60*24*time.Hour)

	// One of this job's nodes has ended, and the other has not.
	for node, isRunning := range map[string]bool{"n1": false, "n2": true} {
		Must(t, store.Put(dir, store.Job{
			Job: trace.Job{Scheduler: "slurm", ID: "6"}, Node: node, UID: uint32(os.Getuid()), IsRunning: isRunning, Start: time.Now().Add(-3 * time.Hour), End: time.Now(),
		}))
	}
	address, _ := serving(t, serve.Options{Dirs: []string{dir}})
	b := openBrowser(t, address.String())
	b.awaitListed("7 <b>sweep, 8 <b>sweep, 6")
	WantPhrases(t, b.text("#runs"), "finished", "timeout", "6 live", "trainer", "input_bound")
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
