package rundir

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/table"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// tool runs one of the test tools in dir and returns what it prints.
func tool(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	prefix := os.Getenv("GPUPROF_TEST_TOOLS")
	if prefix == "" {
		tracertest.Skip(t, "GPUPROF_TEST_TOOLS is not set; run the tests with make test")
	}
	cmd := exec.Command(filepath.Join(prefix, "bin", name), args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return strings.TrimSpace(string(out))
}

// sampleRun has sealed segments, copied row groups, an empty table, and a
// second recorder that wrote no rows.
func sampleRun(t *testing.T) string {
	usePolicy(t, table.Policy{GroupRows: 64, SealBytes: 16 << 10})
	dir := t.TempDir()
	quietWriter(t, dir, "a-idle").Close(time.Minute)
	w := quietWriter(t, dir, "b")
	w.Add(newTraining(2, time.Second).next(150))
	w.Close(time.Minute)
	return dir
}

func TestDuckDBReadsARun(t *testing.T) {
	dir := sampleRun(t)
	for query, want := range map[string]string{
		`SELECT count(*), count(DISTINCT (rank, step)), count(data_ns), count(comm_ns), min(run_id), max(step) FROM 'steps/*.parquet'`: "300,300,300,0,5f0c2a9e7b41,149",
		`SELECT count(*) FROM 'steps/*.parquet' WHERE step BETWEEN 60 AND 69 AND rank = 1 AND kind = 'train' AND comm_ns IS NULL`:      "10",
		`SELECT DISTINCT typeof(start), typeof(comm_ns), typeof(rank), typeof(kind), typeof(synchronized) FROM 'steps/*.parquet'`:      "TIMESTAMP WITH TIME ZONE,BIGINT,INTEGER,VARCHAR,BOOLEAN",
		`SELECT (SELECT sum(duration_ns) FROM 'spans/*.parquet') = (SELECT sum(duration_ns) FROM 'steps/*.parquet')`:                   "true",
		`SELECT typeof(latency_ns), count(*), bool_and(list_sum(latency_count) = count), sum(bytes) FROM 'calls/*.parquet' GROUP BY 1`: "BIGINT[],1200,true,1200",
		`SELECT epoch_us(min(time)), typeof(min(busy_pct)) FROM 'gpu/*.parquet'`:                                                       "1767225600123456,DOUBLE",
		`SELECT count(*), count(estimated_count) FROM 'windows/*.parquet'`:                                                             "0,0",
		`SELECT DISTINCT compression FROM parquet_metadata('*/*.parquet')`:                                                             "ZSTD",
		`SELECT DISTINCT decode(key), decode(value) FROM parquet_kv_metadata('*/*.parquet')`:                                           "gpuprof.format_version,1",
	} {
		if got := tool(t, dir, "duckdb", "-init", os.DevNull, "-batch", "-csv", "-noheader", "-c", query); got != want {
			t.Errorf("%s\ngot  %s\nwant %s", query, got, want)
		}
	}
}

func TestPandasReadsARun(t *testing.T) {
	got := tool(t, sampleRun(t), "python", "-c", `
import pandas as pd
steps, spans, calls, windows, gpu = (pd.read_parquet(t, dtype_backend="numpy_nullable") for t in ["steps", "spans", "calls", "windows", "gpu"])
print(len(steps), len(spans), len(calls), len(windows), len(gpu))
print(steps.start.dtype, steps.comm_ns.dtype, steps.comm_ns.isna().all(), gpu.time.min())
print((calls.latency_count.map(sum) == calls["count"]).all(), "period_ns" in windows)`)
	if want := "300 2400 1200 0 300\ndatetime64[us, UTC] Int64 True 2026-01-01 00:00:00.123456+00:00\nTrue True"; got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
