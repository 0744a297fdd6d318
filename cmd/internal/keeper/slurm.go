//go:build linux && cgo

package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// slurmRow is what a prolog's variables say. cards is their list, with commas between.
func slurmRow(uid, cards string) store.Job {
	number, _ := strconv.ParseUint(uid, 10, 32)
	j := store.Job{Job: *job.Identify(os.Environ()), UID: uint32(number), Start: time.Now()}
	j.Nodes = job.Number(os.Getenv("SLURM_JOB_NUM_NODES"))
	// A report names nodes as they name themselves.
	j.Node, _ = os.Hostname()
	j.GPUs = new(int32(lo.Ternary(cards == "none", 0, strings.Count(cards, ",")+1)))
	from, badFrom := strconv.ParseInt(os.Getenv("SLURM_JOB_START_TIME"), 10, 64)
	to, badTo := strconv.ParseInt(os.Getenv("SLURM_JOB_END_TIME"), 10, 64)
	// With no limit, the end is a year off.
	if limit := time.Duration(to-from) * time.Second; badFrom == nil && badTo == nil && limit > 0 && limit < 365*24*time.Hour {
		j.TimeLimit = &limit
	}
	return j
}

// The name comes last, since it may hold anything.
const squeueFields = "JobID:|,State:|,TimeLimit:|,Account:|,ArrayJobID:|,ArrayTaskID:|,tres-alloc:|,RestartCnt:|,Name:"

// retryUpTo is the longest wait after which a failure of squeue is tried again.
const retryUpTo = 10 * time.Second

// askSlurm fills in how a job ended and what it was given, which no hook is told.
// Slurm settles that only after every node's epilog.
func askSlurm(squeue string, j *store.Job) error {
	// A large job's nodes must not all ask at once.
	time.Sleep(rand.N(time.Duration(max(ptr.Deref(j.Nodes, 1), 1)) * 10 * time.Millisecond))
	for wait := 100 * time.Millisecond; wait < 4*time.Minute; wait *= 2 {
		time.Sleep(wait)
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		answer, err := exec.CommandContext(ctx, squeue, "--noheader", "--states=all", "--jobs="+j.ID, "--Format="+squeueFields).Output()
		cancel()
		// A busy controller times out now and then.
		if _, hasRun := errors.AsType[*exec.ExitError](err); hasRun && wait < retryUpTo {
			continue
		} else if err != nil {
			return fmt.Errorf("cannot ask %s how the job ended: %w; set squeue to that program's path", squeue, err)
		}
		if isSettled := takeAnswer(string(answer), j); isSettled {
			return nil
		}
	}
	return errors.New("the job is still completing, so its state is unknown; see which node's epilog is slow")
}

func takeAnswer(answer string, j *store.Job) (isSettled bool) {
	given := func(text string) *string { return job.Text(lo.Ternary(text == "(null)" || text == "N/A", "", text)) }
	for line := range strings.Lines(answer) {
		fields := strings.SplitN(strings.TrimSpace(line), "|", strings.Count(squeueFields, "|")+1)
		if len(fields) <= strings.Count(squeueFields, "|") || fields[0] != j.ID {
			continue
		}
		state, limit, account, array, index, resources := fields[1], fields[2], fields[3], fields[4], fields[5], fields[6]
		restarts, _ := strconv.ParseInt(fields[7], 10, 32)
		j.Name = given(fields[8]) // It is redacted now, since a row that cannot be sent waits in a file.
		j.TimeLimit, j.Account = cmp.Or(timeLimit(limit), j.TimeLimit), cmp.Or(j.Account, given(account))
		if job.Number(index) != nil {
			j.ArrayID, j.Index = given(array), given(index)
		}
		takeResources(resources, j)
		switch state {
		case "COMPLETING", "STAGE_OUT", "SIGNALING":
			return false
		case "PENDING", "CONFIGURING", "RUNNING":
			// A job that has shrunk goes on without this node, and its other nodes will learn how it ends.
			if state == "RUNNING" && restarts <= int64(ptr.Deref(j.Requeues, 0)) {
				return true
			}
			state = "REQUEUED"
		}
		j.State = given(state)
		return true
	}
	return true
}

var limitPattern = regexp.MustCompile(`^(?:(\d{1,4})-)?(?:(\d{1,2}):)?(\d{1,2}):(\d{2})$`)

func timeLimit(text string) *time.Duration {
	match := limitPattern.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	var limit time.Duration
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		limit += unit * time.Duration(ptr.Deref(job.Number(match[i+1]), 0))
	}
	return &limit
}

var resourcePattern = regexp.MustCompile(`(?:^|,)(cpu|mem|node)=(\d{1,9}(?:\.\d+)?)([KMGT]?)`)

// takeResources shares out evenly what the job had on all its nodes.
func takeResources(text string, j *store.Job) {
	amounts := map[string]float64{}
	for _, match := range resourcePattern.FindAllStringSubmatch(text, -1) {
		amounts[match[1]], _ = strconv.ParseFloat(match[2], 64)
		if match[1] == "mem" {
			amounts["mem"] *= float64(int64(1) << (10 * (1 + strings.Index("KMGT", cmp.Or(match[3], "M")))))
		}
	}
	nodes := amounts["node"]
	if nodes < 1 {
		return
	}
	j.Nodes = new(int32(nodes))
	if cpus := amounts["cpu"]; cpus > 0 {
		j.CPUs = new(cpus / nodes)
	}
	if bytes := amounts["mem"] / nodes; bytes > 0 && bytes < 1<<60 {
		j.MemoryBytes = new(int64(bytes))
	}
}
