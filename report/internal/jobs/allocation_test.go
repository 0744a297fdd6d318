package jobs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/report/internal/document"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
)

// node used all that it asked for, in an hour.
func node(edit func(*jobs.Row)) jobs.Row {
	hour := int64(time.Hour)
	row := jobs.Row{
		ElapsedNS: hour, RecordedNS: &hour, TimeLimitNS: new(hour * 3 / 2),
		CPUs: new(32.0), CPUsUsed: new(30.0), GPUs: new(int32(4)), GPUsUsed: new(int32(4)),
		MemoryBytes: new(int64(100 << 30)), MemoryUsedBytes: new(int64(90 << 30)),
	}
	row.JobID, row.Node, row.State = "7", "n1", new("COMPLETED")
	edit(&row)
	return row
}

func idleCPUs(r *jobs.Row) { r.CPUsUsed = new(10.0) }

func TestAdviceOnOneNode(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		edit func(*jobs.Row)
		want string
	}{
		"a good fit":          {func(*jobs.Row) {}, ""},
		"half the cards":      {func(r *jobs.Row) { *r.GPUsUsed = 2 }, "--gres=gpu:2"},
		"no card used":        {func(r *jobs.Row) { *r.GPUsUsed = 0 }, "no GPU"},
		"cards not measured":  {func(r *jobs.Row) { r.GPUsUsed = nil }, ""},
		"idle CPUs":           {idleCPUs, "15 CPUs"},
		"two CPUs for a card": {func(r *jobs.Row) { *r.CPUsUsed = 1 }, "8 CPUs"},
		"half the CPUs":       {func(r *jobs.Row) { *r.CPUsUsed = 16 }, ""},
		"a starved loader":    {func(r *jobs.Row) { idleCPUs(r); r.Findings = []string{"input_bound"} }, ""},
		"spare memory":        {func(r *jobs.Row) { *r.MemoryUsedBytes = 21 << 30 }, "--mem=32G"},
		"memory that grows":   {func(r *jobs.Row) { *r.MemoryUsedBytes, r.Findings = 1<<30, []string{"memory_growth"} }, ""},
		"under a gibibyte":    {func(r *jobs.Row) { *r.MemoryBytes, *r.MemoryUsedBytes = 512<<20, 0 }, ""},
		"spare time":          {func(r *jobs.Row) { *r.TimeLimitNS = int64(24 * time.Hour) }, "--time=1:30:00"},
		"a short job":         {func(r *jobs.Row) { idleCPUs(r); r.ElapsedNS = int64(59 * time.Second) }, ""},
		"a part recorded":     {func(r *jobs.Row) { idleCPUs(r); *r.RecordedNS /= 2 }, ""},
		"a node missing":      {func(r *jobs.Row) { idleCPUs(r); r.Nodes = new(int32(2)) }, ""},
		"a failure":           {func(r *jobs.Row) { idleCPUs(r); *r.State = "FAILED" }, ""},
		"out of time":         {func(r *jobs.Row) { idleCPUs(r); *r.State = "TIMEOUT" }, "ask for more time"},
		"hung until then":     {func(r *jobs.Row) { *r.State, r.Findings = "TIMEOUT", []string{"hang"} }, "would not help"},
		"out of memory":       {func(r *jobs.Row) { *r.State = "OUT_OF_MEMORY" }, "ask for more memory"},
		"by a leak": {func(r *jobs.Row) { *r.State, r.Findings = "OUT_OF_MEMORY", []string{"memory_growth"} },
			"find the leak"},
	} {
		got := jobs.Advice([]jobs.Row{node(c.edit)})
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEveryNodeMustHaveRoomToSpare(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		other func(*jobs.Row)
		want  string
	}{
		"a busier one":     {func(r *jobs.Row) { *r.CPUsUsed = 14 }, "ask for 21 CPUs a node."},
		"a full one":       {func(*jobs.Row) {}, ""},
		"one not measured": {func(r *jobs.Row) { r.CPUsUsed = nil }, ""},
		"one that runs on": {func(r *jobs.Row) { idleCPUs(r); *r.State = jobs.Running }, ""},
	} {
		if got := strings.Join(jobs.Advice([]jobs.Row{node(idleCPUs), node(c.other)}), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheSectionAddsUpNodesAndShowsWhatIsNotKnown(t *testing.T) {
	t.Parallel()
	cards := func(busy float64, work *float64) jobs.Row {
		return node(func(r *jobs.Row) {
			r.GPUHours, r.BusyPct, r.SMActivePct, r.EnergyJ = new(4.0), &busy, work, new(3.6e6)
			r.Nodes, r.MemoryUsedBytes, r.ExitCode = new(int32(3)), nil, new("0:9")
		})
	}
	var text strings.Builder
	section := jobs.Allocation([]jobs.Row{cards(90, new(50.0)), cards(70, nil)}, true)
	if err := (document.Document{section}).Write(&text, "text", nil); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"Job 7: COMPLETED", "were 0:9", "2 of its 3 nodes", "time 1h00m 1h30m", "memory - 100 GiB",
		"8.00 GPU-hours, busy 80%, 2.00 kWh.",
	} {
		if !strings.Contains(strings.Join(strings.Fields(text.String()), " "), want) {
			t.Errorf("no %q in:\n%s", want, &text)
		}
	}
}
