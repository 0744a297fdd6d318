package html_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
	"github.com/gpuprof/gpuprof/report/internal/summary"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

func pageOf(t *testing.T, summary *report.Summary) string {
	var page strings.Builder
	Must(t, summary.WriteHTML(&page))
	return page.String()
}

func bodyOf(t *testing.T, page *html.Page, err error) string {
	t.Helper()
	Must(t, err)
	return string(page.Body)
}

func wantNoMarkup(t *testing.T, name, page string) {
	t.Helper()
	if strings.Contains(page, "<img") || strings.Contains(page, "<script>f") || !strings.Contains(page, "&lt;img src=x") {
		t.Errorf("in %s, the job's text became markup or is missing", name)
	}
}

func TestTextFromAJobIsEscapedInEveryPage(t *testing.T) {
	t.Parallel()
	m, l := Manifest(Markup), NewLoop(Markup, 0).Train(Times(50, Sec)...)
	m.Command, m.User, m.RunID = []string{Markup}, new(Markup), Markup
	m.Unmeasured = []trace.Unmeasured{{What: Markup, Why: Markup, Remedy: Markup}}
	rows := Watched(Markup, m.Recorder, 0, 50)
	rows.Steps, rows.Calls = l.Rows, []trace.Call{Call(Markup, 1, 1, Ms)}
	for step := range int64(50) {
		g := HealthySample(Markup, (step+1)*Sec)
		g.Host, g.Name = Markup, new(Markup)
		rows.GPU = append(rows.GPU, g)
		rows.Metrics = append(rows.Metrics,
			trace.Metric{Process: l.ID, Name: Markup + "loss", Step: &step, Value: float64(step)})
	}
	s := summary.New()
	s.AddManifest(m)
	s.Add(rows)

	var saved strings.Builder
	Must(t, html.WriteReport(&saved, s.Figures()))
	wantNoMarkup(t, "the saved page", saved.String())

	links := &html.Links{Token: Markup, Of: url.Values{"run": {Markup}}}
	served := &html.Served{View: new(follow.Cards).View(s.Figures()), Links: links, Name: Markup}
	for name, node := range map[string]string{"the live page": "", "the node's page": Markup} {
		page, err := html.LivePage(served, node)
		wantNoMarkup(t, name, bodyOf(t, page, err))
	}

	entries := []*listing.Entry{listing.OfRun(Markup, s.Figures(), follow.Live)}
	page, err := html.FleetPage(html.Fleet{Where: Markup, Entries: entries},
		url.Values{"q": {Markup}, "sort": {Markup}}, links)
	wantNoMarkup(t, "the list", bodyOf(t, page, err))

	kept := jobs.Row{ReportText: new(Markup)}
	kept.Name = new(Markup)
	page, err = html.KeptPage([]jobs.Row{kept}, links)
	wantNoMarkup(t, "the stored job's page", bodyOf(t, page, err))
}

func TestARunWithLittleInItDrawsNoBrokenNumber(t *testing.T) {
	t.Parallel()
	origin := Process("node1", 0).Origin
	for name, summary := range map[string]*report.Summary{
		"no manifest":      report.New(),
		"no rows":          Summarise(),
		"one step":         OfLoops(NewLoop("node1", 0).Train(Ms)),
		"equal steps":      OfLoops(NewLoop("node1", 0).Train(Times(50, Ms)...), NewLoop("node1", 1).Train(Times(50, Ms)...)),
		"steps of no time": OfLoops(NewLoop("node1", 0).Train(Times(50, 0)...), NewLoop("node1", 1).Train(Times(50, 0)...)),
		"a silent card": Summarise(trace.Rows{GPU: []trace.GPU{{Origin: origin, UUID: "GPU-a", Time: At(Sec),
			IntervalNS: Sec}}}),
		"a NaN": Summarise(NamedRows()),
	} {
		_, main, _ := strings.Cut(pageOf(t, summary), "<main")
		main, _, isWhole := strings.Cut(main, "</main>")
		Want(t, name+" is whole", isWhole, true)
		Want(t, name, regexp.MustCompile(`.{0,60}(NaN[^ ]|[+-]Inf|%!|ZgotmplZ|&lt;nil&gt;).{0,20}`).FindString(main), "")
	}
}

func TestASavedPageMayRunItsOwnScriptAndNoOther(t *testing.T) {
	t.Parallel()
	page := pageOf(t, Summarise())
	scripts := regexp.MustCompile(`(?s)<script[^>]*>(.*?)</script>`).FindAllStringSubmatch(page, -1)
	Want(t, "scripts", len(scripts), 1)
	sum := sha256.Sum256([]byte(scripts[0][1]))
	policy := strings.NewReplacer("&#39;", "'", "&#43;", "+").Replace(page)
	WantPhrases(t, policy, "default-src 'none'", "script-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"';")
}

func TestLinksKeepTheTokenAndTheRun(t *testing.T) {
	t.Parallel()
	links := &html.Links{Token: "a&b", Of: url.Values{"job": {"7"}, "cluster": {""}}}
	Want(t, "a route", links.To("steps", "from", "1", "to", ""), "steps?from=1&job=7&token=a%26b")
	Want(t, "the root", links.Root(), "./?token=a%26b")
	Want(t, "the owner's root", new(html.Links).Root(), "./")
}

func TestALongListHasPages(t *testing.T) {
	t.Parallel()
	var fleet html.Fleet
	for n := range 250 {
		fleet.Entries = append(fleet.Entries, listing.Unreadable(fmt.Sprintf("run%03d", n), io.EOF))
	}
	for number, want := range map[string]string{
		"": "run000 run099", "x": "run000 run099", "-1": "run000 run099", "2": "run100 run199", "99": "run200 run249",
	} {
		page, err := html.FleetPage(fleet, url.Values{"sort": {"name"}, "page": {number}}, new(html.Links))
		names := regexp.MustCompile(`run\d{3}`).FindAllString(bodyOf(t, page, err), -1)
		Want(t, "page "+number, names[0]+" "+names[len(names)-1], want)
	}
}

func TestSimulatedRunsAddNothingToARealFleetsHours(t *testing.T) {
	t.Parallel()
	entry := func(hours float64, isSimulated bool) *listing.Entry {
		return &listing.Entry{Simulated: isSimulated, Total: jobs.Total{GPUHours: &hours, WastedGPUHours: new(hours / 2)}}
	}
	for want, entries := range map[string][]*listing.Entry{
		"of 6.00 GPU-hours":           {entry(2, false), entry(4, false), entry(50, true)},
		"of 50.0 SIMULATED GPU-hours": {entry(50, true), {}},
	} {
		page, err := html.FleetPage(html.Fleet{Entries: entries}, nil, new(html.Links))
		WantPhrases(t, bodyOf(t, page, err), want)
	}
}

func TestTheChartsAreOnTheGPUsClock(t *testing.T) {
	t.Parallel()
	ranks := func(job CardJob) string {
		first := job.Rows()
		job.Rank = 1
		return strings.ReplaceAll(pageOf(t, Summarise(first, job.Rows())), "&#39;", "'")
	}
	WantPhrases(t, ranks(CardJob{WaitsEvery: 10, SampledEvery: 2}),
		"p50 on the GPU's clock; p99 is 91.0 ms",
		"step 8: mean 91.0 ms slowest: step 8, rank 0, 91.0 ms data 1.00 ms forward 30.0 ms backward 60.0 ms<",
		"step 9: mean 91.0 ms slowest: step 9, rank 0, 91.0 ms<", "mean step, where not all have phases",
		"By rank and step number, on the GPU's clock.", "rank 1: 91.0 ms in steps 8 to 9")
	// The host's phases are not stacked under the card's steps. Own time needs phases, so it is the host's.
	WantPhrases(t, ranks(CardJob{SampledEvery: Never}),
		"slowest: step 8, rank 0, 91.0 ms<", "By rank and step number, on the host's clock.")
}
