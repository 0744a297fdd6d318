package store_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/fleet"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const day = 24 * time.Hour

// finished ran for an hour of its ten on one node, and used one of its two cards.
func finished(id int, edit func(*store.Job, *model.Report)) store.Job {
	end := time.Now()
	j := store.Job{
		Job:  trace.Job{Scheduler: "slurm", ID: fmt.Sprint(id), User: new("ada"), Account: new("lab"), Queue: new("gpu")},
		Node: "n1", UID: 4242, State: new("COMPLETED"), Start: end.Add(-time.Hour), End: end, TimeLimit: new(10 * time.Hour),
		CPUs: new(32.0), MemoryBytes: new(int64(256 << 30)), Text: []byte("the report \x1b[31m\n"),
	}
	r := &model.Report{
		Run: model.Run{Job: model.Job{Hosts: []string{"n1"}, RecordedNS: new(int64(time.Hour))}},
		GPUs: []model.GPU{
			{Host: "n1", UUID: "GPU-a", Ranks: []int32{0}, Idle: new(false), RunBusyPct: new(90.0), RunSMActivePct: new(50.0)},
			{Host: "n1", UUID: "GPU-b", Idle: new(true), RunBusyPct: new(0.0), RunSMActivePct: new(0.0)},
		},
		Hosts:    []model.Host{{CPUNS: new(int64(4 * time.Hour)), RSSPeakBytes: new(int64(20 << 30))}},
		Findings: []model.Finding{{ID: "idle_gpu"}},
	}
	if edit != nil {
		edit(&j, r)
	}
	j.Own, _ = json.Marshal(r)
	return j
}

func put(t *testing.T, dir string, jobs ...store.Job) {
	t.Helper()
	for _, j := range jobs {
		if err := errors.Join(store.Put(dir, j), store.Tidy(dir, j, 0)); err != nil {
			t.Error(err)
		}
	}
}

func reportOn(dir, id, format string) string {
	var out bytes.Buffer
	if err := store.Write(&out, store.Options{Store: dir, Job: id, Format: format}); err != nil {
		return err.Error()
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

func addedUp(t *testing.T, dir, by string, since time.Time) string {
	var out bytes.Buffer
	if err := fleet.Write(&out, fleet.Options{Store: dir, By: by, Since: since, Format: "text"}); err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

func want(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if unwanted, isNegated := strings.CutPrefix(phrase, "!"); strings.Contains(text, unwanted) == isNegated {
			t.Errorf("want %q in: %s", phrase, text)
		}
	}
}

func filesIn(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "jobs/*/*/*"))
	return paths
}

func TestAdviceGoesByHowTheJobEnded(t *testing.T) {
	ending := func(state string, findings ...string) func(*store.Job, *model.Report) {
		return func(j *store.Job, r *model.Report) {
			j.State = &state
			for _, id := range findings {
				r.Findings = append(r.Findings, model.Finding{ID: id})
			}
		}
	}
	for i, c := range []struct {
		edit func(*store.Job, *model.Report)
		says []string
	}{
		{nil, []string{"COMPLETED", "--gres=gpu:1", "6 CPUs", "--mem=30G", "--time=1:30:00", "GPUs 1 2", "2.00 GPU-hours, busy 45%"}},
		{ending("COMPLETED", "input_bound"), []string{"!CPUs a node", "--mem"}},
		{ending("FAILED"), []string{"!Next time"}},
		{ending("TIMEOUT"), []string{"more time,", "!--mem"}},
		{ending("TIMEOUT", "hang"), []string{"would not help"}},
		{ending("OUT_OF_MEMORY", "memory_growth"), []string{"find the leak"}},
		{func(j *store.Job, _ *model.Report) { j.Nodes = new(int32(2)) }, []string{"1 of its 2 nodes", "!Next time"}},
		{func(_ *store.Job, r *model.Report) { *r.Job.RecordedNS /= 60 }, []string{"Only 60.0 s", "!Next time"}},
		{func(j *store.Job, _ *model.Report) { j.GPUs = new(int32(3)) }, []string{"GPUs - 3", "!--gres"}},
		{func(_ *store.Job, r *model.Report) { r.GPUs[1].RunBusyPct = new(30.0) }, []string{"GPUs 2 2"}},
		{func(_ *store.Job, r *model.Report) { *r = model.Report{} }, []string{"memory - 256 GiB", "!--mem", "!GPU a node"}},
	} {
		dir := t.TempDir()
		put(t, dir, finished(i, c.edit))
		want(t, reportOn(dir, fmt.Sprint(i), "short"), c.says...)
	}
}

func TestTheLatestJobWithAnIDIsFound(t *testing.T) {
	dir := t.TempDir()
	earlier := func(by time.Duration, state string) func(*store.Job, *model.Report) {
		return func(j *store.Job, _ *model.Report) {
			j.Start, j.End, j.State = j.Start.Add(-by), j.End.Add(-by), &state
		}
	}
	running := finished(5, func(j *store.Job, _ *model.Report) { j.IsRunning, j.ArrayID, j.Index = true, new("3"), new("2") })
	put(t, dir, finished(5, earlier(400*day, "FAILED")), finished(5, earlier(2*time.Hour, "REQUEUED")), running)
	want(t, reportOn(dir, "5", "short"), "RUNNING")
	running.IsRunning = false
	put(t, dir, running)
	want(t, reportOn(dir, "3_2", "text"), "Job 5", "COMPLETED", "On n1", "the report", "!\x1b")
	want(t, reportOn(dir, "5", "json"), `"idle_gpu"`, `"wasted_gpu_hours": 1.5`)
	want(t, reportOn(dir, "5", "html"), "needs the job's run directory")
	want(t, reportOn(dir, "../6", "text"), "has no job")
	want(t, reportOn(filepath.Join(dir, "absent"), "5", "text"), "cannot open the store")
}

func TestMergingKeepsEveryJobOnce(t *testing.T) {
	dir := t.TempDir()
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			for n := range 20 {
				put(t, dir, finished(100*writer+n, nil))
			}
		})
	}
	writers.Wait()
	if n := len(filesIn(dir)); n > 60 {
		t.Errorf("jobs' ends left %d files", n)
	}
	put(t, dir, finished(999, nil))

	// A merge that dies before it has removed the files that it merged leaves this.
	before := map[string][]byte{}
	for _, path := range filesIn(dir) {
		before[path], _ = os.ReadFile(path)
	}
	if err := store.Compact(dir, 0); err != nil || len(filesIn(dir)) != 1 {
		t.Fatal(err, filesIn(dir))
	}
	for path, data := range before {
		_ = os.WriteFile(path, data, 0o644)
	}
	want(t, addedUp(t, dir, "user", time.Time{}), "ada 81 162 45% 25% 122 idle_gpu")

	damaged := filepath.Join(filepath.Dir(filesIn(dir)[0]), "damaged.parquet")
	_ = os.WriteFile(damaged, []byte("PAR1"), 0o644)
	if err := store.Compact(dir, 0); err == nil || len(filesIn(dir)) != 2 {
		t.Error(err, filesIn(dir))
	}
	want(t, addedUp(t, dir, "user", time.Time{}), "ada 81 ", "Left out:", "damaged.parquet")
	want(t, reportOn(dir, "319", "short"), "Job 319")
}

func TestOldMonthsGoAndALostNodesJobStays(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, finished(1, func(j *store.Job, _ *model.Report) { j.Start, j.End = j.Start.Add(-100*day), j.End.Add(-100*day) }),
		finished(2, nil), finished(3, func(j *store.Job, _ *model.Report) { j.IsRunning = true }))
	want(t, addedUp(t, dir, "job", time.Now().Add(-day)), " 2 ada", "! 1 ada")
	live, _ := filepath.Glob(filepath.Join(dir, "running/*/*"))
	_ = os.Chtimes(live[0], time.Time{}, time.Now().Add(-2*day))
	if err := store.Compact(dir, 60*day); err != nil {
		t.Fatal(err)
	}
	want(t, addedUp(t, dir, "job", time.Time{}), " 2 ada", " 3 ada", "! 1 ada")
	want(t, reportOn(dir, "3", "short"), ": ended")
}

func TestJobsOfSeveralNodesAddUpByTheirFullestReport(t *testing.T) {
	dir := t.TempDir()
	whole, _ := json.Marshal(model.Report{
		Run:      model.Run{Job: model.Job{Hosts: []string{"n1", "n2"}}},
		GPUs:     []model.GPU{{Host: "n1", UUID: "GPU-a", Ranks: []int32{0}}},
		Findings: []model.Finding{{ID: "straggler", Host: new("n1"), Rank: new(int32(0)), Phase: new("gpu_wait")}},
	})
	for id := range 3 {
		put(t, dir, finished(id, nil), finished(id, func(j *store.Job, r *model.Report) {
			j.Node, j.Whole, r.GPUs[0].UUID, r.GPUs[1].UUID = "n2", whole, "GPU-c", "GPU-d"
			if id == 0 {
				r.Findings = []model.Finding{{ID: "throttled", GPUs: []string{"GPU-d"}}}
			}
		}))
	}
	for by, rows := range map[string]string{
		"finding": "straggler 3 12.0", "account": "lab 3 12.0", "partition": "gpu 3 12.0",
		"node": "n1 3 3 0 n2 3 0 1", "card": "GPU-a n1 3 3 0 GPU-d n2 3 0 1",
	} {
		want(t, addedUp(t, dir, by, time.Time{}), rows)
	}
}

func TestAStoredJobKeepsItsLedger(t *testing.T) {
	dir := t.TempDir()
	// Of its 2 GPU-hours 1.5 are wasted: a half in start-up, a quarter waiting for data, and the rest in useful work.
	put(t, dir, finished(1, func(_ *store.Job, r *model.Report) {
		r.Findings = nil
		r.Time = &model.Time{Uses: map[string]model.Use{"startup": {SharePct: 25}, "training": {SharePct: 75}}}
		r.Ledger = []model.Entry{{Cause: model.Compute, StepNS: 50}, {Cause: "input_bound", StepNS: 10}}
		for i := range r.GPUs {
			r.GPUs[i].Idle = new(false)
		}
	}))
	rows := regexp.MustCompile(`(\w+) 1 [\d.]+ \S+ \S+ ([\d.]+)`).FindAllStringSubmatch(addedUp(t, dir, "finding", time.Time{}), -1)
	var got string
	for _, row := range rows {
		got += row[1] + " " + row[2] + "; "
	}
	want(t, got, "compute 0.750; startup 0.500; input_bound 0.250;")
}

func TestADirectoryThatAnybodyCouldWriteInIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(t.TempDir(), filepath.Join(dir, "jobs")); err != nil {
		t.Fatal(err)
	}
	if store.Put(dir, finished(1, nil)) == nil {
		t.Error("it was written through a link")
	}
}

// No struct declares the keys that --job adds, so the manual's generator cannot see them.
func TestEveryKeyOfAJobsReportIsInTheManual(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, finished(1, nil))
	var report map[string]any
	if err := json.Unmarshal([]byte(reportOn(dir, "1", "json")), &report); err != nil {
		t.Fatal(err)
	}
	manual, _ := os.ReadFile("../../docs/json.md")
	for key := range report {
		if !bytes.Contains(manual, []byte("`"+key+"`")) {
			t.Errorf("docs/json.md lacks %s", key)
		}
	}
}

func TestARowThatCameTwiceCountsOnceAndAnotherClustersJobIsAnother(t *testing.T) {
	dir, ours := t.TempDir(), finished(1, func(j *store.Job, _ *model.Report) { j.Cluster = new("a") })
	put(t, dir, ours, ours, finished(1, func(j *store.Job, _ *model.Report) {
		j.Cluster, j.UID, j.User, j.Node = new("b"), 4243, new("bo"), "n2"
	}))
	want(t, addedUp(t, dir, "user", time.Time{}), "ada 1 2.00", "bo 1 2.00")
	want(t, reportOn(dir, "1", "short"), "of bo", "On n2")
	for _, narrowed := range []store.Options{{Cluster: "a"}, {UID: "4242"}} {
		var out bytes.Buffer
		narrowed.Store, narrowed.Job, narrowed.Format = dir, "1", "short"
		_ = store.Write(&out, narrowed)
		want(t, out.String(), "of ada")
	}
}

func TestAReportSaysWhenANodeMayBeMissing(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, finished(1, nil), finished(1, func(j *store.Job, _ *model.Report) { j.Node = "n2" }))
	files, _ := filepath.Glob(dir + "/jobs/*/*/*.parquet")
	if err := os.Truncate(files[0], 100); err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"text", "short", "json"} {
		if said := reportOn(dir, "1", format); !strings.Contains(said, "invalid magic footer") {
			t.Errorf("as %s, it does not tell of the file:\n%s", format, said)
		}
	}
}
