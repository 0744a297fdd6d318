package dcgm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/wire"
)

const maxPageBytes = 8 << 20

// fields has the names of each of Work's figures, before and since DCGM 4.6.
var fields = [len(Work{})][]string{
	{"DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_PROF_SM_UTIL_RATIO"},
	{"DCGM_FI_PROF_SM_OCCUPANCY", "DCGM_FI_PROF_SM_OCCUPANCY_RATIO"},
	{"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "DCGM_FI_PROF_TENSOR_UTIL_RATIO"},
	{"DCGM_FI_PROF_DRAM_ACTIVE", "DCGM_FI_PROF_DRAM_UTIL_RATIO"},
}

// ParseURL reads the value of --dcgm-exporter, in which the scheme and /metrics
// may be left out. It gives nil for an empty one.
func ParseURL(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" {
		// The value is not repeated, since it may hold a password.
		return nil, errors.New("--dcgm-exporter is not an HTTP address; give one such as http://localhost:9400/metrics")
	}
	if strings.Trim(address.Path, "/") == "" {
		address.Path = "/metrics"
	}
	return address, nil
}

// Request asks an exporter about some cards.
type Request struct {
	URL     string
	Cards   []Card
	Timeout time.Duration
}

// Page has the values of each card that was asked for, or nil for one that the exporter does not list.
type Page struct {
	Cards []*ratios
	// Failure is why there is no page.
	Failure string
}

var scrapeTask = wire.NewTask("scrape", Scrape)

// Scrape reads an exporter's page.
func Scrape(request Request) Page {
	text, err := fetch(request)
	var cards map[Card]ratios
	if err == nil {
		cards, err = parse(text)
	}
	if err != nil {
		return Page{Failure: innermost(err)}
	}
	page := Page{Cards: make([]*ratios, len(request.Cards))}
	for i, card := range request.Cards {
		if bytes.Contains(text, []byte(card.UUID)) {
			page.Cards[i] = new(cards[card])
		}
	}
	return page
}

// transport has no proxy.
var transport = &http.Transport{}

// fetch talks only to the address that the user named, and so follows no redirect.
func fetch(request Request) ([]byte, error) {
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := http.Client{Transport: transport, CheckRedirect: stay, Timeout: request.Timeout}
	response, err := client.Get(request.URL)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxPageBytes+1))
	if len(body) > maxPageBytes {
		return nil, fmt.Errorf("its page is over %d MiB", maxPageBytes>>20)
	}
	return body, err
}

// innermost is the same each time, with no port number of ours in it.
func innermost(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

// ratios are a card's fields as the exporter gives them.
type ratios [len(fields)]struct {
	Value   float64
	Present bool
}

func parse(page []byte) (map[Card]ratios, error) {
	if !bytes.Contains(page, []byte("DCGM_FI_")) {
		return nil, errors.New("its page has no DCGM metrics")
	}
	// Leaving out the rest saves time, and a fault in it then costs nothing.
	var wanted bytes.Buffer
	for line := range bytes.Lines(page) {
		if bytes.HasPrefix(line, []byte("DCGM_FI_PROF_")) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, errors.New("its page is not in Prometheus's text format")
	}
	cards := map[Card]ratios{}
	for f, names := range fields {
		for _, name := range names {
			for _, metric := range families[name].GetMetric() {
				labels := map[string]string{}
				for _, label := range metric.GetLabel() {
					labels[label.GetName()] = label.GetValue()
				}
				card := Card{UUID: cmp.Or(labels["UUID"], labels["uuid"]), GPUInstance: labels["GPU_I_ID"]}
				r, value := cards[card], metric.GetUntyped().GetValue()
				if !r[f].Present || !isRatio(r[f].Value) {
					r[f].Value, r[f].Present = lo.Ternary(isRatio(value), value, -1), true // Unlike NaN, -1 equals itself.
				}
				cards[card] = r
			}
		}
	}
	return cards, nil
}

// isRatio rejects NaN, DCGM's huge numbers for "no value", and the overshoots that it gives under MIG.
func isRatio(v float64) bool { return v >= 0 && v <= 1 }
