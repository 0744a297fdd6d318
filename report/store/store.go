// Package store keeps a small summary of every job in one place, and reports on one by its id. docs/store.md is the manual.
package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

const (
	// A larger report is not kept. Only its lists of ranks and cards grow with the job.
	maxReportBytes = 256 << 10
	// A user's month is merged when it has so many small files.
	crowdedFiles = 32
)

// Job is what is known of a job on one node. What the scheduler has not said is nil.
type Job struct {
	trace.Job
	Node string
	UID  uint32
	// State is the scheduler's final state, such as COMPLETED. End is now for a job that IsRunning.
	State      *string
	IsRunning  bool
	Start, End time.Time

	TimeLimit   *time.Duration
	Nodes, GPUs *int32
	CPUs        *float64
	MemoryBytes *int64

	RunDir string
	// Own is the JSON report of this node's recorder. Whole is that of the run, and Text its text, if this recorder made them.
	Own, Whole, Text []byte
}

// decode gives nil for a recorder that said nothing.
func decode(data []byte) *model.Report {
	var r model.Report
	if json.Unmarshal(data, &r) != nil {
		return nil
	}
	return &r
}

func kept(data []byte) *string {
	if len(data) == 0 || len(data) > maxReportBytes {
		return nil
	}
	return new(strings.ToValidUTF8(string(data), "?"))
}

func (j Job) row() (r jobs.Row) {
	r.JobID, r.Scheduler, r.Cluster, r.Node = j.ID, j.Scheduler, j.Cluster, j.Node
	r.Name, r.User, r.Account, r.Partition = j.Redacted().Name, j.User, j.Account, j.Queue
	r.State, r.ExitCode, r.Start, r.End, r.ElapsedNS = j.State, j.ExitCode, j.Start, j.End, int64(j.End.Sub(j.Start))
	r.Nodes, r.GPUs, r.CPUs, r.MemoryBytes, r.RunDir = j.Nodes, j.GPUs, j.CPUs, j.MemoryBytes, kept([]byte(j.RunDir))
	if j.IsRunning {
		r.State = new(jobs.Running)
	}
	if j.TimeLimit != nil {
		r.TimeLimitNS = new(int64(*j.TimeLimit))
	}
	told := j.Job
	if own := decode(j.Own); own != nil {
		r.Measure(own)
		r.Judge(cmp.Or(decode(j.Whole), own))
		// A prolog is not told a job's name or its place in an array. Its processes are.
		seen := ptr.Deref(own.Job.Scheduled, told)
		// Slurm's own answer, which comes with the state, is final: a job may have inherited another's variables.
		if r.Name = cmp.Or(r.Name, seen.Name); j.State == nil && told.ArrayID == nil {
			told.ArrayID, told.Index = seen.ArrayID, seen.Index
		}
	}
	if r.ArrayID = told.ArrayID; r.ArrayID != nil {
		r.ArrayIndex = told.Index
	}
	if cards := ptr.Deref(r.GPUs, 0); cards > 0 {
		r.GPUHours = new(float64(cards) * j.End.Sub(j.Start).Hours())
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, lo.Ternary(j.Whole != nil, j.Whole, j.Own)) // It is then empty.
	r.ReportText, r.ReportJSON = kept(j.Text), kept(compact.Bytes())
	return r
}

// liveName is the same for as long as a job runs on a node.
func (j Job) liveName() string {
	parts := []string{ptr.Deref(j.Cluster, ""), j.ID, ptr.Deref(j.Allocation, j.Node), fmt.Sprint(j.Start.UnixMilli())}
	name := strings.ReplaceAll(url.PathEscape(strings.Join(parts, "_")), "-", "_")
	return "job" + name[max(len(name)-200, 0):] + ".parquet"
}

// Put saves a job, as whoever owns the store's directory. A running one replaces its last row.
func Put(dir string, j Job) error {
	return asOwner(dir, func() error {
		live, row := filepath.Join(jobs.UserDir(dir, jobs.Live, j.UID), j.liveName()), j.row()
		tree, month, name := jobs.Ended, jobs.MonthOf(j.End), jobs.NewName(row.Identity)
		if j.IsRunning {
			tree, month, name = jobs.Live, "", filepath.Base(live)
		}
		user, _, err := makeUserDir(dir, tree, j.UID)
		if err == nil {
			err = save(filepath.Join(user, month), name, row)
		}
		if err == nil && !j.IsRunning {
			_ = os.Remove(live)
		}
		return err
	})
}

// Tidy follows the Put of a job that has ended. It merges that user's files if they are many, and drops those older than keep, unless that is 0.
func Tidy(dir string, j Job, keep time.Duration) error {
	return asOwner(dir, func() error {
		user, closed, err := makeUserDir(dir, jobs.Ended, j.UID)
		if err != nil {
			return err
		}
		merging := jobs.Merge(filepath.Join(user, jobs.MonthOf(j.End)), crowdedFiles)
		return cmp.Or(closed, merging, eachFolder(dir, jobs.Ended, fmt.Sprint(j.UID), func(f jobs.Folder) error {
			if isExpired(f, keep) {
				return os.RemoveAll(f.Path)
			}
			return nil
		}))
	})
}

func save(dir, name string, row jobs.Row) error {
	if err := makeDir(dir, 0o755); err != nil {
		return err
	}
	return jobs.Publish(dir, func(w io.Writer) (string, error) { return name, jobs.Encode(w, row) })
}
