package serve

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/follow"
	"github.com/gpuprof/gpuprof/report/internal/html"
)

// heartbeat lets a client tell a quiet run from a lost server.
const heartbeat = 5 * time.Second

// stream sends the page each time that it changes, for programs. The page itself polls.
// Each client asks for the latest in its own time, so a slow one only misses some.
func stream(w http.ResponseWriter, r *http.Request, runs *runs) {
	page, err := runs.page(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(w)
	var sent *html.Page
	var sentAt time.Time
	for ; err == nil; page, err = runs.page(r.URL.Query()) {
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
			_ = control.SetWriteDeadline(time.Now().Add(timeout))
			if _, err := io.WriteString(w, event); err != nil || control.Flush() != nil {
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
