package dcgm

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var ours = Card{UUID: "GPU-ours"}

// rig is an exporter that is scraped by hand, on a clock of its own.
type rig struct {
	*Exporter
	t       failer
	now     time.Duration
	handler http.HandlerFunc
}

type failer interface {
	Helper()
	Errorf(format string, args ...any)
	Cleanup(func())
}

func newRig(t failer, cards ...Card) *rig {
	r := &rig{t: t, now: time.Hour}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { r.handler(w, request) }))
	t.Cleanup(server.Close)
	address, _ := ParseURL(server.URL)
	r.Exporter = &Exporter{address: address, scraper: scrapeHere, timeout: time.Minute, now: func() time.Duration { return r.now }, cards: map[Card]*state{}}
	for _, card := range cards {
		r.Take(card)
	}
	return r
}

// serve has the exporter give page, and scrapes it after a while.
func (r *rig) serve(after time.Duration, page string) {
	r.handler = func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) }
	r.now += after
	r.scrape(context.Background())
}

// refresh gives page as the third of three different ones, so that it can be dated.
func (r *rig) refresh(page string) {
	r.serve(time.Second, strings.ReplaceAll(page, " 0.", " 0.0"))
	r.serve(time.Second, strings.ReplaceAll(page, " 0.", " 0.00"))
	r.serve(time.Second, page)
}

func (r *rig) wantWork(card Card, want string) {
	r.t.Helper()
	got := "none"
	if reading := r.Take(card); reading != nil {
		got = ""
		for _, value := range reading.Work {
			if got += " "; value != nil {
				got += fmt.Sprint(*value)
			} else {
				got += "-"
			}
		}
	}
	if got = strings.TrimSpace(got); got != want {
		r.t.Errorf("work of %v is %q, want %q", card, got, want)
	}
}

func (r *rig) wantWhy(f int, phrase string) {
	r.t.Helper()
	if err := r.Why(ours, f, true); (err == nil) != (phrase == "") || err != nil && !strings.Contains(err.Error(), phrase) {
		r.t.Errorf("figure %d is missing because %v, want %q", f, err, phrase)
	}
}

func smActive(value any) string {
	return fmt.Sprintf("DCGM_FI_PROF_SM_ACTIVE{UUID=\"GPU-ours\"} %v\n", value)
}

func TestOldAndNewNames(t *testing.T) {
	for _, names := range [][]any{
		{"SM_ACTIVE", "SM_OCCUPANCY", "PIPE_TENSOR_ACTIVE", "DRAM_ACTIVE", "Hostname"},
		{"SM_UTIL_RATIO", "SM_OCCUPANCY_RATIO", "TENSOR_UTIL_RATIO", "DRAM_UTIL_RATIO", "hostname"},
	} {
		r := newRig(t, ours)
		r.refresh(fmt.Sprintf(`# HELP DCGM_FI_PROF_%[1]s Activity (in %%).
# TYPE DCGM_FI_PROF_%[1]s gauge
DCGM_FI_PROF_%[1]s{gpu="0",UUID="GPU-theirs",%[5]s="n"} 0.99
DCGM_FI_PROF_%[1]s{gpu="1",UUID="GPU-ours",%[5]s="n"} 0.690000
DCGM_FI_PROF_%[2]s{gpu="1",UUID="GPU-ours"} 0.315
DCGM_FI_PROF_%[3]s{gpu="1",UUID="GPU-ours"} 0.44 1700000000000
DCGM_FI_PROF_%[4]s{gpu="1",UUID="GPU-ours"} 1
DCGM_FI_DEV_XID_ERRORS{err_msg="an "unescaped" quote"} 0
`, names...))
		r.wantWork(ours, "69 31.5 44 100")
		r.wantWork(ours, "none")
	}
}

func TestSentinelsAreNull(t *testing.T) {
	for _, value := range []any{0x7ffffff0, 1 << 47, "9.223372036854776e+18", "NaN", "+Inf", -1, 1.04, 69} {
		r := newRig(t, ours)
		r.refresh(smActive(value) + "DCGM_FI_PROF_DRAM_ACTIVE{UUID=\"GPU-ours\"} 0.27\n")
		r.wantWork(ours, "- - - 27")
		r.wantWhy(0, "no value")
		r.wantWhy(1, "does not collect")
		r.wantWhy(3, "")
	}
}

func TestMIGInstancesAreKeptApart(t *testing.T) {
	second, third := Card{"GPU-ours", "2"}, Card{"GPU-ours", "3"}
	r := newRig(t, second, third)
	r.refresh(smActive(0.5) + `DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-ours",GPU_I_ID="1"} 0.1
DCGM_FI_PROF_SM_ACTIVE{UUID="GPU-ours",GPU_I_ID="2"} 0.2
`)
	r.wantWork(second, "20 - - -")
	r.wantWork(third, "none")
}

func TestFailuresAreNamed(t *testing.T) {
	page := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	for phrase, handler := range map[string]http.HandlerFunc{
		"status 404":        http.NotFound,
		"status 302":        func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
		"no DCGM metrics":   page("<html>hello</html>"),
		"text format":       page("DCGM_FI_PROF_SM_ACTIVE{UUID=\"GPU-ours\"} 0.6"),
		"does not list":     page("DCGM_FI_DEV_GPU_UTIL{UUID=\"GPU-theirs\"} 5\n"),
		"over 8 MiB":        page(strings.Repeat("x", maxPageBytes+1)),
		"no answer in time": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		r := newRig(t, ours)
		if r.handler = handler; phrase == "no answer in time" {
			r.timeout = 50 * time.Millisecond
		}
		r.scrape(t.Context())
		r.wantWork(ours, "none")
		r.wantWhy(0, phrase)
	}
}

func TestOnlyALongOutageIsRemembered(t *testing.T) {
	for outage, phrase := range map[time.Duration]string{2 * time.Second: "", time.Minute: "no DCGM metrics"} {
		r := newRig(t, ours)
		r.refresh(smActive(0.5))
		r.serve(outage, "down")
		r.refresh(smActive(0.6))
		r.wantWork(ours, "60 - - -")
		r.wantWhy(0, phrase)
	}
}

func TestValuesThatNeverChange(t *testing.T) {
	for value, want := range map[float64][2]string{0: {"0 - - -", ""}, 0.69: {"none", "stopped changing"}} {
		r := newRig(t, ours)
		for range 6 {
			r.serve(10*time.Second, smActive(value))
			r.wantWork(ours, "none")
		}
		r.serve(10*time.Second, smActive(value))
		r.wantWork(ours, want[0])
		r.wantWhy(0, want[1])
	}
}

func TestAReadingSpansTheTimeThatItsValueCovers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		period := time.Duration(rapid.IntRange(1, 30).Draw(t, "refresh seconds")) * time.Second
		offset := time.Duration(rapid.Int64Range(0, int64(period)).Draw(t, "offset"))
		var track tracker
		readings := 0
		for now := time.Hour; now < time.Hour+5*time.Minute; now += time.Duration(rapid.IntRange(2, 7).Draw(t, "gap")) * time.Second {
			refreshes := (now - offset) / period
			var values ratios
			values[0].Value, values[0].Present = float64(refreshes)/1e4, true
			if reading, _ := track.see(values, now); reading != nil {
				readings++
				if end := refreshes*period + offset; reading.From > end-period || now < end || now-reading.From > usualRefresh+14*time.Second {
					t.Fatalf("a value for the %v before %v was dated from %v to %v", period, end, reading.From, now)
				}
			}
		}
		if readings < 9 {
			t.Fatalf("only %d readings", readings)
		}
	})
}

func TestParseURL(t *testing.T) {
	for text, want := range map[string]string{
		"localhost:9400": "http://localhost:9400/metrics", "https://[::1]:9400/": "https://[::1]:9400/metrics", "http://localhost/x?y": "http://localhost/x?y",
		"ftp://localhost": "", "http://": "", ":9400": "", "local host": "",
	} {
		if address, err := ParseURL(text); (err != nil) != (want == "") || err == nil && address.String() != want {
			t.Errorf("%q gave %v, %v", text, address, err)
		}
	}
}

func scrapeHere(_ context.Context, request Request) (Page, error) { return Scrape(request), nil }
