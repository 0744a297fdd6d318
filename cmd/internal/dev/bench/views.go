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
	"slices"
	"strings"
	"time"
)

const viewsTarget = 4 * time.Second

var completedSteps = regexp.MustCompile(`(?m)^gpuprof_step_completed_total.*$`)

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
		if lags[n], err = timeToSettle(address.JoinPath("metrics").String()); err != nil {
			return err
		}
	}
	slices.Sort(lags)
	median := lags[len(lags)/2]
	b.page.heading("Live views")
	b.page.text("The time from a job's last step to the last change in the count of steps that `serve` gives.")
	b.page.table("Median of five", fmt.Sprint("At most ", viewsTarget))
	b.page.row(fmt.Sprintf("%.1f s", median.Seconds()), metIf(median <= viewsTarget))
	return nil
}

// timeToSettle watches for longer than the target, so that a miss shows.
func timeToSettle(metrics string) (lag time.Duration, _ error) {
	var previous string
	for began := time.Now(); time.Since(began) < 2*viewsTarget; time.Sleep(50 * time.Millisecond) {
		response, err := http.Get(metrics)
		if err != nil {
			return 0, err
		}
		text, err := io.ReadAll(response.Body)
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return 0, err
		}
		if count := string(completedSteps.Find(text)); count != previous {
			previous, lag = count, time.Since(began)
		}
	}
	if previous == "" {
		return 0, errors.New("`serve` never gave a count of steps")
	}
	return lag, nil
}
