package report_test

import (
	"bytes"
	"strings"
	"testing"

	. "github.com/gpuprof/gpuprof/report/internal/reporttest"
)

func TestAFunctionsNameStaysText(t *testing.T) {
	t.Parallel()
	summary := WithStacks(Planted{}.Summary(), Stack("gpu_wait", "running", "main <script>\x1b[2J|*x*"))
	var page, markdown bytes.Buffer
	Must(t, summary.WriteHTML(&page))
	Must(t, summary.WriteMarkdown(&markdown))
	if all := page.String() + markdown.String(); strings.Contains(all, "<script>") ||
		!strings.Contains(page.String(), "&lt;script&gt;") {
		t.Error("it became markup")
	}
	if text := TextOf(t, summary); strings.Contains(text, "\x1b") || !strings.Contains(text, "<script>") {
		t.Errorf("%q", text)
	}
}

func TestACommandAndARangesNameStayText(t *testing.T) {
	t.Parallel()
	var page strings.Builder
	Must(t, Hostile().WriteMarkdown(&page))
	WantPhrases(t, page.String(), "| Named ranges | count |")
	for _, markup := range []string{"\x1b", "<", "```"} {
		Want(t, "Markdown has "+markup, strings.Contains(page.String(), markup), false)
	}
	Want(t, "the text has an escape", strings.Contains(TextOf(t, Hostile()), "\x1b"), false)
}
