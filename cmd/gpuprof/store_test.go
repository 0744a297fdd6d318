//go:build linux && cgo

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// wantDashboardToWork runs its queries on a Prometheus that scrapes node_exporter.
func wantDashboardToWork(t *testing.T, textfiles, job string) {
	address := fmt.Sprint("127.0.0.1:", freePort(t))
	background(t, exec.Command(onPath(t, "prometheus-node-exporter"), "--collector.disable-defaults", "--collector.textfile",
		"--collector.textfile.directory="+textfiles, "--web.listen-address="+address))
	query := scraping(t, address, "")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, _ := os.ReadFile("../../docs/examples/monitoring/dashboard.json")
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expression := strings.NewReplacer("$cluster", "test", "$jobid", job).Replace(target.Expr)
			eventually(t, expression, func() bool { return query(expression) != "" })
		}
	}
	if failures := query("node_textfile_scrape_error"); failures != "0" {
		t.Errorf("node_exporter had %s errors", failures)
	}
}

func TestTheAlertsFireOnTheirCausesAlone(t *testing.T) {
	t.Parallel()
	wantPhrases(t, string(output(t, exec.Command(onPath(t, "promtool"), "test", "rules", script(t, "alerts-test.yml")))), "SUCCESS")
}

func TestAServedStoreIsClosedToOtherUsers(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir, end := t.TempDir(), time.Now()
	succeed(t, store.Put(dir, store.Job{
		Job:  trace.Job{Scheduler: "slurm", ID: "7", User: new("trainer")},
		Node: "n1", UID: 4242, State: new("COMPLETED"), Start: end.Add(-time.Minute), End: end,
	}))
	_, address := serving(t, "/", "--listen", "127.0.0.1:0", dir)
	wantPhrases(t, fetch(address.String()), "trainer")
	wantPhrases(t, fetchAs(t, nobody, "http://"+address.Host), "needs the server's token")
}
