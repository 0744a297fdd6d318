package store_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/store"
)

func TestRowsAreWrittenAndShownWithoutSecrets(t *testing.T) {
	dir, name := t.TempDir(), "sweep token=hunter2"
	put(t, dir, finished(7, func(j *store.Job, r *model.Report) {
		j.Name, j.Text = &name, []byte("gpuprof: train --hf-token hunter2 --lr 3\nBottleneck: none\n")
		r.Job.Command = []string{"train", "--hf-token", "hunter2", "--lr", "3"}
		r.Context = map[string]string{"env.XLA_FLAGS": "--to=https://me:hunter2@store"}
	}))
	paths, _ := filepath.Glob(filepath.Join(dir, jobs.Ended, "*", "*", "*.parquet"))
	rows, err := jobs.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	want(t, *rows[0].Name, "sweep token=REDACTED")

	// Now the row is as an older release wrote it.
	rows[0].Name = &name
	asBefore := func(w io.Writer) (string, error) { return filepath.Base(paths[0]), jobs.Encode(w, rows[0]) }
	if err := jobs.Publish(filepath.Dir(paths[0]), asBefore); err != nil {
		t.Fatal(err)
	}
	before, _ := os.ReadFile(paths[0])
	want(t, reportOn(dir, "7", "text"), "train --hf-token REDACTED --lr 3 Bottleneck: none", "!hunter2")
	want(t, reportOn(dir, "7", "json"), `"--hf-token", "REDACTED", "--lr"`, "me:REDACTED@store", "!hunter2")
	want(t, addedUp(t, dir, "job", time.Time{}), "token=REDACTED", "!hunter2")
	if after, _ := os.ReadFile(paths[0]); string(after) != string(before) {
		t.Error("reading changed the store")
	}
}
