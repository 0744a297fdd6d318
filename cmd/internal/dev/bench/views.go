package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const viewsTarget = 4 * time.Second

var completedSteps = regexp.MustCompile(`(?m)^gpuprof_step_completed_total\{.*\} (\d+)$`)

func (b *bench) views() {
	j := b.startProfiled(workloads[0])
	defer j.close()
	server := b.command(b.gpuprof, "serve", "--listen", "127.0.0.1:0", j.path(runDir))
	said := must(server.StderrPipe())
	check(server.Start())
	defer func() { _, _ = server.Cancel(), server.Wait() }()
	line := must(bufio.NewReader(said).ReadString('\n'))
	address := must(url.Parse(strings.TrimSpace(strings.TrimPrefix(line, "gpuprof: serving at "))))

	lags := make([]float64, 5)
	for n := range lags {
		j.work(time.Second + rand.N(time.Second))
		lags[n] = j.timeToShow(address.JoinPath("metrics").String()).Seconds()
	}
	b.page.heading("Live views")
	b.page.text("The time from a step's end until `serve` counts it, while the job goes on.")
	b.page.table("Median of five", fmt.Sprint("At most ", viewsTarget))
	b.page.row(fmt.Sprintf("%.1f s", medianOf(lags)), metIf(medianOf(lags) <= viewsTarget.Seconds()))
}

// timeToShow keeps the job at work, since a step that no other follows is held back in case there is more of it.
func (j *job) timeToShow(metrics string) time.Duration {
	began, done := time.Now(), j.done
	for shownSteps(metrics) < done {
		if time.Since(began) > timeout {
			failf("`serve` never counted %d steps", done)
		}
		j.take(j.turn)
	}
	return time.Since(began)
}

func shownSteps(metrics string) int {
	response := must(http.Get(metrics))
	defer func() { _ = response.Body.Close() }()
	if found := completedSteps.FindSubmatch(must(io.ReadAll(response.Body))); found != nil {
		return must(strconv.Atoi(string(found[1])))
	}
	return 0
}
