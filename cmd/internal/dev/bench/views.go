package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/tracer/median"
)

const viewsTarget = 4 * time.Second

var completedSteps = regexp.MustCompile(`(?m)^gpuprof_step_completed_total\{.*\} (\d+)$`)

func (b *bench) views() error {
	j, err := b.startProfiled(workloads[0])
	if err != nil {
		return err
	}
	defer j.close()
	server := b.command(b.gpuprof, "serve", "--listen", "127.0.0.1:0", j.path(runDir))
	said, _ := server.StderrPipe()
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { _, _ = server.Cancel(), server.Wait() }()
	line, _ := bufio.NewReader(said).ReadString('\n')
	address, err := url.Parse(strings.TrimSpace(strings.TrimPrefix(line, "gpuprof: serving at ")))
	if err != nil {
		return err
	}

	lags := make([]time.Duration, 5)
	for n := range lags {
		if err := j.work(time.Second + rand.N(time.Second)); err != nil {
			return err
		}
		if lags[n], err = j.timeToShow(address.JoinPath("metrics").String()); err != nil {
			return err
		}
	}
	lag := median.Of(lags)
	b.page.heading("Live views")
	b.page.text("The time from a step's end until `serve` counts it, while the job goes on.")
	b.page.table("Median of five", fmt.Sprint("At most ", viewsTarget))
	b.page.row(fmt.Sprintf("%.1f s", lag.Seconds()), metIf(lag <= viewsTarget))
	return nil
}

// timeToShow keeps the job at work, since a step that no other follows is held back in case there is more of it.
func (j *job) timeToShow(metrics string) (time.Duration, error) {
	began, done := time.Now(), j.done
	for time.Since(began) < timeout {
		if shown, err := shownSteps(metrics); err != nil || shown >= done {
			return time.Since(began), err
		}
		if _, err := j.take(j.turn); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("`serve` never counted %d steps", done)
}

func shownSteps(metrics string) (int, error) {
	response, err := http.Get(metrics)
	if err != nil {
		return 0, err
	}
	text, err := io.ReadAll(response.Body)
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return 0, err
	}
	if found := completedSteps.FindSubmatch(text); found != nil {
		return strconv.Atoi(string(found[1]))
	}
	return 0, nil
}
