package serve

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpuprof/gpuprof/report/internal/explore"
	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
)

const (
	chartPoints = 256
	// maxReadings is how many requests may read a run's tables at once. It is modest, for a login node.
	maxReadings = 2
)

func routes(runs *runs) http.Handler {
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(follow.Collector(runs.current))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	// Pages are mostly the same digits and tags, and often go through ssh.
	packed := func(pattern string, handler http.HandlerFunc) { mux.Handle(pattern, gzhttp.GzipHandler(handler)) }
	packed("GET /live.js", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
		_, _ = io.WriteString(w, html.Script())
	})
	packed("GET /events", runs.stream)
	packed("GET /{$}", runs.servePage)
	readings := make(chan struct{}, maxReadings)
	packed("GET /steps", func(w http.ResponseWriter, r *http.Request) {
		select {
		case readings <- struct{}{}:
			defer func() { <-readings }()
			runs.serveSteps(w, r)
		case <-r.Context().Done():
		}
	})
	return mux
}

// startTimeout gives the client its time anew, since reading a large run may have taken it all.
func startTimeout(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout))
}

func (all *runs) servePage(w http.ResponseWriter, r *http.Request) {
	page, err := all.page(r.URL.Query())
	startTimeout(w)
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	version := fmt.Sprintf(`W/"%.12x"`, sha256.Sum256([]byte(page.Body)))
	w.Header().Set("ETag", version)
	if r.Header.Get("If-None-Match") == version {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = page.Write(w) // Only a client that has gone can make it fail.
}

func (all *runs) serveSteps(w http.ResponseWriter, r *http.Request) {
	view, err := all.view(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	number := func(key string) int64 {
		if n, err := strconv.ParseInt(r.URL.Query().Get(key), 10, 64); err == nil {
			return n
		}
		return -1
	}
	report, launches := view.Report, explore.Launches(view.Report)
	if at := number("launch"); len(launches) > 1 && at >= 0 && at < int64(len(launches)) {
		report = launches[at].Of(report)
	}
	var data *explore.Data
	switch step, from, to := number("step"), number("from"), number("to"); {
	case step >= 0:
		data = explore.One(r.Context(), report, step)
	case from >= 0 && to >= from:
		if data = explore.Wide(report, from, to); data == nil || len(launches) > 1 {
			data = explore.Range(r.Context(), report, from, to, chartPoints)
		}
	default:
		http.Error(w, "no steps are chosen; give step=N, or from=A&to=B", http.StatusBadRequest)
		return
	}
	startTimeout(w)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(data)
}

func (all *runs) view(query url.Values) (*follow.View, error) {
	chosen, err := all.chosen(query)
	if chosen == nil {
		return nil, cmp.Or(err, errors.New("no run is chosen; give run=NAME, from the list at /"))
	}
	return chosen.latest()
}

// heartbeat lets a client tell a quiet run from a lost server.
const heartbeat = 5 * time.Second

// stream sends the page each time that it changes, for programs. The page itself polls.
// Each client asks for the latest in its own time, so a slow one only misses some.
func (all *runs) stream(w http.ResponseWriter, r *http.Request) {
	page, err := all.page(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	var sent *html.Page
	var sentAt time.Time
	for ; err == nil; page, err = all.page(r.URL.Query()) {
		event := ""
		if sent == nil || page.Body != sent.Body {
			var data strings.Builder
			encoder := json.NewEncoder(&data)
			encoder.SetEscapeHTML(false)
			_ = encoder.Encode(map[string]any{"html": page.Body}) // A string always encodes.
			event = "data: " + data.String() + "\n"
		} else if time.Since(sentAt) > heartbeat {
			event = "event: heartbeat\ndata: {}\n\n"
		}
		if event != "" {
			startTimeout(w)
			if _, err := io.WriteString(w, event); err != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
			sent, sentAt = page, time.Now()
		}
		select {
		case <-r.Context().Done():
			return
		case <-time.After(follow.Every):
		}
	}
}
