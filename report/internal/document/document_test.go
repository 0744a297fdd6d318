package document

import (
	"fmt"
	"strings"
	"testing"
)

func written(t *testing.T, format string, d ...*Section) string {
	t.Helper()
	var out strings.Builder
	if err := Document(d).Write(&out, format, nil); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestOneSectionInBothFormats(t *testing.T) {
	t.Parallel()
	s := &Section{Title: "Kernels"}
	s.Sayf("Two %s.", "<kinds>")
	table := s.Table("lr", "name", "count")
	table.Add("a|b\x1b[2J", "1")
	table.Add(Indent+"c", "20")
	s.More(3)
	for format, want := range map[string]string{
		"text":     "Two <kinds>.\nname     count\na|b?[2J      1\n  c         20\n  and 3 more, in --format json\n",
		"markdown": "#### Kernels\n\nTwo &lt;kinds&gt;.\n\n| name | count |\n| --- | ---: |\n| a\\|b?\\[2J | 1 |\n| c | 20 |\n\n- and 3 more, in --format json\n\n",
	} {
		if got := written(t, format, &Section{Title: "Empty"}, s); got != want {
			t.Errorf("as %s:\n%s", format, got)
		}
	}
}

func TestRowsGiveWayOnAScreenOnly(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ paragraphs, rows, shown int }{{0, 47, 47}, {0, 48, 46}, {30, 60, 16}, {60, 60, 5}, {60, 6, 6}} {
		s := new(Section)
		for range c.paragraphs {
			s.Sayf("text")
		}
		table := s.Table("ll", "name", "how")
		table.MinRows, table.Obvious = 5, "exact"
		for range c.rows {
			table.Add("row", "exact")
		}
		text := written(t, "text", s)
		told := strings.Contains(text, fmt.Sprintf("and %d more", c.rows-c.shown))
		if strings.Count(text, "row") != c.shown || told != (c.shown < c.rows) || strings.Contains(text, "exact") {
			t.Errorf("%+v:\n%s", c, text)
		}
		if got := strings.Count(written(t, "markdown", s), "| row | exact |"); got != c.rows {
			t.Errorf("%+v: Markdown has %d rows", c, got)
		}
	}
}
