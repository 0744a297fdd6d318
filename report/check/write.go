package check

import (
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/compare"
	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

func (o *outcome) write(w io.Writer, format string) error {
	if o.Simulated {
		o.Notes = append(o.Notes, "SIMULATED: a run here was not measured.")
	}
	if format == "junit" {
		return o.writeJUnit(w)
	}
	d := new(document.Section)
	d.Headf("gpuprof check: %s", strings.ToUpper(o.Verdict.String()))
	for _, c := range o.Checks {
		d.Itemf("%s: %s. %s", strings.ToUpper(c.Verdict.String()), c.Name, c.Detail)
	}
	for _, note := range o.Notes {
		d.Sayf("%s", note)
	}
	return document.Document{d}.Write(w, format, o)
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Cases    []junitCase `xml:"testcase"`
	Notes    string      `xml:"system-out,omitempty"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Failure *junitProblem `xml:"failure"`
	Error   *junitProblem `xml:"error"`
	Detail  string        `xml:"system-out"`
}

type junitProblem struct {
	Type    string `xml:"type,attr"`
	Message string `xml:"message,attr"`
	// Body is all that some CI systems show.
	Body string `xml:",chardata"`
}

// writeJUnit makes an error of "cannot tell", since a skipped test shows as green.
func (o *outcome) writeJUnit(w io.Writer) error {
	suite := junitSuite{Name: "gpuprof check", Tests: len(o.Checks), Notes: strings.Join(o.Notes, "\n")}
	for _, c := range o.Checks {
		test := junitCase{Class: "gpuprof", Name: c.Name, Detail: c.Detail}
		problem := &junitProblem{c.Verdict.String(), c.Detail, strings.Join(append([]string{c.Name + ". " + c.Detail}, o.Notes...), "\n")}
		switch c.Verdict {
		case fail:
			test.Failure, suite.Failures = problem, suite.Failures+1
		case cannotTell:
			test.Error, suite.Errors = problem, suite.Errors+1
		}
		suite.Cases = append(suite.Cases, test)
	}
	data, err := xml.MarshalIndent(struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	}
	return err
}

func writeList(w io.Writer, all compare.Figures, format string) error {
	d, values := new(document.Section), map[string][]float64{}
	table := d.Table("lr", "figure", "in this run")
	table.MaxCell = 76
	for _, figure := range all {
		numbers, shown := stats.Measured(figure.Values, func(v compare.Value) *float64 { return v.Number }), units.Dash
		if len(numbers) > 0 {
			ends := []string{figure.Unit.Format(slices.Min(numbers)), figure.Unit.Format(slices.Max(numbers))}
			shown = strings.Join(slices.Compact(ends), " to ")
		}
		table.Add(figure.Name, shown)
		values[figure.Name] = numbers
	}
	return document.Document{d}.Write(w, format, values)
}
