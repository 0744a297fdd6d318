package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	storedJobs, storeUsers, storeMonths = 1_000_000, 500, 12
	byIDSecondsTarget, byUserTarget     = 1, 2
)

// multiply makes a year's jobs from one, less its JSON report, which no search reads.
// Each user's month is in two files, so that compact writes the ones that are read.
const multiply = `SET preserve_insertion_order = false;
COPY (
	SELECT one.* REPLACE (i::VARCHAR AS job_id, 'user' || who AS "user", ended AS ended_at, ended - INTERVAL 1 HOUR AS started_at,
		i %% 97 / 10 AS wasted_gpu_hours, report_text || md5(i::VARCHAR) AS report_text,
		NULL::VARCHAR AS report_json), who AS uid, '%[5]s' AS month
	FROM read_parquet('%[1]s/jobs/*/*/*.parquet', hive_partitioning = false) one,
		(SELECT range i, hash(range) %% %[6]d AS who, TIMESTAMPTZ '%[5]s-02 00:00:00+00' AS ended FROM range(%[3]d, %[4]d))
) TO '%[2]s/jobs' (FORMAT parquet, PARTITION_BY (uid, month), APPEND, COMPRESSION zstd)`

func (b *bench) fillStore(dir string, jobs int) (lastMonth string) {
	demo, one := b.path("store-demo"), b.path("store-one")
	b.output(b.gpuprof, "demo", "-o", demo)
	figures, text := b.output(b.gpuprof, "report", "--format", "json", demo), b.output(b.gpuprof, "report", demo)
	job := store.Job{Job: trace.Job{Scheduler: "slurm", ID: "0"}, Start: time.Now().Add(-time.Hour), End: time.Now(), Own: []byte(figures), Text: []byte(text)}
	check(errors.Join(os.Mkdir(one, 0o755), store.Put(one, job), os.Mkdir(dir, 0o755)))
	const halves = 2 * storeMonths
	for half := range halves {
		lastMonth = time.Date(2025, time.Month(1+half/2), 1, 0, 0, 0, 0, time.UTC).Format("2006-01")
		query := fmt.Sprintf(multiply, one, dir, half*jobs/halves, (half+1)*jobs/halves, lastMonth, storeUsers)
		b.output(b.duckDB, "-c", query)
	}
	b.output(b.gpuprof, "compact", "--store", dir)
	return lastMonth
}

// store reads as root from the page cache, so a shared file system will be slower.
func (b *bench) store() {
	dir, jobs := b.path("store"), int(storedJobs*b.scale)
	defer func() { _ = os.RemoveAll(dir) }()
	month := b.fillStore(dir, jobs)
	commands := [][]string{
		{b.gpuprof, "report", "--store", dir, "--format", "short", "--job", fmt.Sprint(jobs / 30)},
		{b.gpuprof, "report", "--store", dir, "--format", "json", "--by", "user", "--since", month},
		{b.duckDB, "-csv", "-noheader", "-c", fmt.Sprintf(`SELECT "user", count(DISTINCT job_id), sum(gpu_hours), sum(wasted_gpu_hours) w,
			sum(busy_pct * gpu_hours), sum(sm_active_pct * gpu_hours), arg_max(finding, wasted_gpu_hours)
			FROM '%s/jobs/*/month=%s/*.parquet' GROUP BY ALL ORDER BY w DESC`, dir, month)},
	}
	reads := b.readInTurn(nil, commands...)
	var ours struct {
		Groups []struct {
			Name string
			Jobs int
		}
	}
	_ = json.Unmarshal([]byte(reads[1].output), &ours)
	if len(ours.Groups) == 0 || !strings.HasPrefix(reads[2].output, fmt.Sprintf("%s,%d,", ours.Groups[0].Name, ours.Groups[0].Jobs)) {
		failf("DuckDB's most wasteful user is another: %.80s", reads[2].output)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "jobs/*/*/*"))
	byID, byUser, duckDB := reads[0].seconds, reads[1].seconds, reads[2].seconds
	b.page.heading("The store")
	b.page.text(`%d made-up jobs of %d users over %d months, in %d files, read as root from the page cache. Times are medians of %d, taken in turn.`,
		jobs, storeUsers, storeMonths, len(files), readingRounds)
	b.page.table("Figure", "gpuprof", "DuckDB", "Target", "")
	b.page.row("A job of the first month, by id", fmt.Sprintf("%.2f s", byID), "", fmt.Sprint(byIDSecondsTarget, " s"), metIf(byID < byIDSecondsTarget))
	b.page.row("A month by user", fmt.Sprintf("%.2f s", byUser), fmt.Sprintf("%.2f s", duckDB), fmt.Sprint(byUserTarget, " times"), metIf(byUser <= byUserTarget*duckDB))
}
