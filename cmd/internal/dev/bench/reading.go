package main

// This file has the sections on the commands that read. Each checks the answer, so that a fast wrong one cannot count.

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

const inTurnNote = "Times are medians of three, taken in turn."

// inTurn gives each command's last outcome, with the median of its times.
func (b *bench) inTurn(commands ...[]string) []outcome {
	last, seconds := make([]outcome, len(commands)), make([][]float64, len(commands))
	for range 3 {
		for i, argv := range commands {
			last[i] = execute(b.command(argv...))
			seconds[i] = append(seconds[i], last[i].seconds)
			last[i].seconds = medianOf(seconds[i])
		}
	}
	return last
}

// against holds a figure to a multiple of another.
func against(name string, unit func(float64) string, value, other, factor float64) {
	atMost(fmt.Sprintf("%s, %.2f times %s", name, value/other, unit(other)), unit, value, factor*other)
}

// percentilesSQL has the report's distributions: the step's and each phase's, and those of each rank.
const percentilesSQL = `
SELECT quantile_disc(COLUMNS('(duration|data|forward|backward|optimizer|gpu_wait|other)_ns'), [0.5, 0.95, 0.99])
FROM steady;
SELECT rank, quantile_disc(duration_ns, [0.5, 0.95, 0.99]),
	median(COLUMNS('(data|forward|backward|optimizer|gpu_wait|other)_ns')) FROM steady GROUP BY rank;`

// reading uses a run with no spans or calls. Those would add time in proportion to their rows.
func (b *bench) reading() {
	const memoryTarget = 500e6
	dir, longerDir, steps := b.path("large"), b.path("larger"), b.scaledCount(10_000, 100)
	writeLargeRun(dir, steps)
	view := fmt.Sprintf("CREATE VIEW steady AS FROM '%s/steps/*.parquet' WHERE kind = 'train' AND step > 0;", dir)
	reads := b.inTurn(
		[]string{b.gpuprof, "report", "--format", "json", dir}, []string{b.duckDB, "-csv", "-c", view + percentilesSQL})
	ours, duckDB := reads[0], reads[1]
	exact := b.output(b.duckDB, "-csv", "-noheader", "-c", view+"SELECT quantile_disc(duration_ns, 0.99) FROM steady")
	p99 := decode[report](ours.output).Steps.Duration.P99NS
	require(math.Abs(p99/decode[float64](exact)-1) <= 0.01, "the report's p99 is %v, and DuckDB's %s", p99, exact)
	page := execute(b.command(b.gpuprof, "report", "--format", "html", dir))
	b.discard(dir)
	defer b.discard(longerDir)
	writeLargeRun(longerDir, 10*steps)
	longer := execute(b.command(b.gpuprof, "report", "--format", "html", longerDir))

	figures("Reading a large run", `%d ranks of %d made-up steps, with a sample of each card and node a second, and no
spans or calls. DuckDB works out the step's, the phases' and each rank's percentiles, from the steps alone. %s`,
		largeNodes*ranksANode, steps, inTurnNote)
	against("Time against DuckDB's", duration, ours.seconds, duckDB.seconds, 2)
	atMost("Memory (DuckDB: "+megabytes(duckDB.peakRSS)+")", megabytes, max(ours.peakRSS, page.peakRSS), memoryTarget)
	// The page reads the steps twice more: for its chart, and for those that can be opened.
	against("The HTML's time against DuckDB's", duration, page.seconds, duckDB.seconds, 2)
	atMost("Its size", megabytes, float64(len(page.output)), 5e6)
	against("Its time for ten times the steps", duration, longer.seconds, page.seconds, 12)
	against("Its memory for those", megabytes, longer.peakRSS, page.peakRSS, min(1.25, memoryTarget/page.peakRSS))
	atMost("Its size for those", megabytes, float64(len(longer.output)), 5e6)
}

// sumByKernel is what somebody would write with no tool.
const sumByKernel = `import collections, json, sys
totals = collections.Counter()
for event in json.load(open(sys.argv[1]))["traceEvents"]:
    if event.get("cat") == "kernel":
        totals[event["name"]] += event["dur"]
print(max(totals.values()))`

// importing compares gpuprof with sumByKernel. A noisy machine moves their ratio by a fifth.
func (b *bench) importing() {
	path, dir := b.path("trace.json"), b.path("imported")
	defer b.discard(path)
	job := tracertest.GPUJob{
		Steps:        b.scaledCount(665, 1), // So many make a gigabyte.
		Kernels:      2000,
		Launch:       12 * time.Microsecond,
		Kernel:       40 * time.Microsecond,
		Synchronizes: true,
	}
	file := must(os.Create(path))
	check(errors.Join(job.WriteTrace(file), file.Close()))
	reads := b.inTurn([]string{"rm", "-rf", dir},
		[]string{b.gpuprof, "import", "-o", dir, path}, []string{b.python, "-c", sumByKernel, path})
	ours, python := reads[1], reads[2]
	kernels, exactUS := b.reportOf(dir).Device.Kernels, decode[float64](python.output)
	require(len(kernels) > 0 && math.Abs(kernels[0].TotalNS/1000/exactUS-1) <= 1e-6,
		"the report's kernels are %v ns, and Python's top one %v µs", kernels, exactUS)

	figures("Importing a trace", `%s of made-up JSON, with an operator, a launch and a kernel in turn. Python loads it
with json.load and sums by kernel. %s`, megabytes(float64(must(os.Stat(path)).Size())), inTurnNote)
	atMost("Time", duration, ours.seconds, 20)
	against("Time against Python's", duration, ours.seconds, python.seconds, 1.0/5)
	atMost("Memory (Python: "+megabytes(python.peakRSS)+")", megabytes, ours.peakRSS, 300e6)
}

const storeUsers, storeMonths = 500, 12

// multiply makes a year's jobs from one, less its JSON report, which no search reads.
// Each user's month is in two files, so that compact writes the ones that are read.
const multiply = `SET preserve_insertion_order = false;
COPY (
	SELECT one.* REPLACE (i::VARCHAR AS job_id, 'user' || who AS "user", ended AS ended_at,
		ended - INTERVAL 1 HOUR AS started_at, i %% 97 / 10 AS wasted_gpu_hours,
		report_text || md5(i::VARCHAR) AS report_text, NULL::VARCHAR AS report_json), who AS uid, '%[5]s' AS month
	FROM read_parquet('%[1]s/jobs/*/*/*.parquet', hive_partitioning = false) one,
		(SELECT range i, hash(range) %% %[6]d AS who, TIMESTAMPTZ '%[5]s-02 00:00:00+00' AS ended
		FROM range(%[3]d, %[4]d))
) TO '%[2]s/jobs' (FORMAT parquet, PARTITION_BY (uid, month), APPEND, COMPRESSION zstd)`

const byUserSQL = `SELECT "user", count(DISTINCT job_id), sum(gpu_hours), sum(wasted_gpu_hours) w,
	sum(busy_pct * gpu_hours), sum(sm_active_pct * gpu_hours), arg_max(finding, wasted_gpu_hours)
FROM '%s/jobs/*/month=%s/*.parquet' GROUP BY ALL ORDER BY w DESC`

func (b *bench) fillStore(dir string, jobs int) (lastMonth string) {
	demo, one := b.path("store-demo"), b.path("store-one")
	b.output(b.gpuprof, "demo", "-o", demo)
	job := store.Job{
		Job:   trace.Job{Scheduler: "slurm", ID: "0"},
		Start: time.Now().Add(-time.Hour),
		End:   time.Now(),
		Own:   []byte(b.output(b.gpuprof, "report", "--format", "json", demo)),
		Text:  []byte(b.output(b.gpuprof, "report", demo)),
	}
	check(errors.Join(os.Mkdir(one, 0o755), store.Put(one, job), os.Mkdir(dir, 0o755)))
	const halves = 2 * storeMonths
	for half := range halves {
		lastMonth = fmt.Sprintf("2025-%02d", 1+half/2)
		query := fmt.Sprintf(multiply, one, dir, half*jobs/halves, (half+1)*jobs/halves, lastMonth, storeUsers)
		b.output(b.duckDB, "-c", query)
	}
	b.output(b.gpuprof, "compact", "--store", dir)
	return lastMonth
}

type fleetReport struct {
	Groups []struct {
		Name string
		Jobs int
	}
}

// store reads as root from the page cache, so a shared file system will be slower.
func (b *bench) store() {
	dir, jobs := b.path("store"), b.scaledCount(1e6, 2*storeMonths)
	defer b.discard(dir)
	month := b.fillStore(dir, jobs)
	reads := b.inTurn(
		[]string{b.gpuprof, "report", "--store", dir, "--format", "short", "--job", fmt.Sprint(jobs / 30)},
		[]string{b.gpuprof, "report", "--store", dir, "--format", "json", "--by", "user", "--since", month},
		[]string{b.duckDB, "-csv", "-noheader", "-c", fmt.Sprintf(byUserSQL, dir, month)})
	byID, ours, duckDB := reads[0], reads[1], reads[2]
	users := decode[fleetReport](ours.output).Groups
	require(len(users) > 0 && strings.HasPrefix(duckDB.output, fmt.Sprintf("%s,%d,", users[0].Name, users[0].Jobs)),
		"DuckDB's most wasteful user is another: %.80s", duckDB.output)

	figures("The store", "%d made-up jobs of %d users over %d months, in %d files, read from the page cache. %s",
		jobs, storeUsers, storeMonths, len(must(filepath.Glob(dir+"/jobs/*/*/*"))), inTurnNote)
	atMost("A job of the first month, by id", duration, byID.seconds, 1)
	against("A month by user, against DuckDB", duration, ours.seconds, duckDB.seconds, 2)
}
