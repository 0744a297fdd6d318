package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/sections"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

// Options says which job to report on.
type Options struct {
	Store, Job string
	// Cluster and UID, if they are set, choose among jobs that have the same id.
	Cluster, UID string
	// Format is text, json, markdown, html, or short for the job's use of what it asked for, and no more.
	Format string
}

// Write reports on a job that is running or has ended: from its run directory while that can be read, and else from what the store kept.
func Write(w io.Writer, opts Options) error {
	rows, problems, err := jobs.Find(opts.Store, strings.TrimSpace(opts.Job), opts.Cluster, opts.UID)
	switch {
	case err != nil:
		return err
	case len(rows) == 0 && len(problems) > 0:
		return fmt.Errorf("job %s is in no file of the store that can be read (%w); ask your administrator", opts.Job, problems[0])
	case len(rows) == 0:
		return fmt.Errorf("the store in %s has no job %q that you may read; check the id, and that the job has started", opts.Store, opts.Job)
	}
	widest := jobs.WithMostNodes(rows)
	head := jobs.Allocation(rows, opts.Format == "short")
	skipped := lo.Map(problems, func(problem error, _ int) string { return problem.Error() })
	if slices.Sort(skipped); len(skipped) > 0 {
		head.Sayf("Some of its nodes, or a later attempt, may be missing, since the store cannot all be read: %s",
			skipped[0])
	}
	if opts.Format == "short" {
		head.Sayf("For the whole report: gpuprof report --job %s", widest.JobID)
		return document.Document{head}.Write(w, "text", nil)
	}
	report := reread(rows, widest)
	switch {
	case opts.Format == "json":
		return writeJSON(w, rows, widest, report, skipped)
	case report != nil && opts.Format == "html":
		return html.WriteReport(w, report)
	case report != nil:
		medium := lo.Ternary(opts.Format == "markdown", sections.Page, sections.Screen)
		return append(document.Document{head}, sections.Of(report, medium)...).Write(w, opts.Format, nil)
	case opts.Format != "text":
		return fmt.Errorf("--format %s needs the job's run directory, which cannot be read here; use text, short or json", opts.Format)
	}
	return writeKept(w, head, widest, len(rows))
}

// reread gives nil unless the run directory still has this job in it.
func reread(rows []jobs.Row, row jobs.Row) *model.Report {
	run, err := summary.Gather(jobs.RunDirs(rows)...)
	if err != nil {
		return nil
	}
	if report := run.Figures(); row.IsIn(report) {
		return report
	}
	return nil
}

func writeKept(w io.Writer, head *document.Section, row jobs.Row, nodes int) error {
	switch {
	case row.ReportText == nil:
		head.Sayf("Its run directory cannot be read here, and the store has no more of it.")
	case int(row.ReportNodes) < nodes:
		head.Sayf("Its run directory cannot be read here. The store kept this report, which covers %d of its %d nodes.", row.ReportNodes, nodes)
	default:
		head.Sayf("Its run directory cannot be read here. The store kept this report.")
	}
	if err := (document.Document{head}).Write(w, "text", nil); err != nil || row.ReportText == nil {
		return err
	}
	text := "\n"
	for line := range strings.Lines(*row.ReportText) {
		text += document.Printable(strings.TrimSuffix(line, "\n")) + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

// writeJSON adds the store's rows to the report's own keys.
func writeJSON(w io.Writer, rows []jobs.Row, widest jobs.Row, report *model.Report, skipped []string) error {
	saved := bytes.NewBufferString(ptr.Deref(widest.ReportJSON, "{}"))
	if report != nil {
		saved.Reset()
		if err := document.WriteJSON(saved, report); err != nil {
			return err
		}
	}
	var keys map[string]json.RawMessage
	if err := json.Unmarshal(saved.Bytes(), &keys); err != nil || keys == nil {
		keys = map[string]json.RawMessage{}
	}
	var stored bytes.Buffer
	if err := document.WriteJSON(&stored, &rows); err != nil {
		return err
	}
	keys["stored"] = stored.Bytes()
	keys["advice"], _ = json.Marshal(append([]string{}, jobs.Advice(rows)...))
	keys["skipped"], _ = json.Marshal(skipped)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(keys)
}
