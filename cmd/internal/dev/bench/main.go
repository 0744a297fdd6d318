// Bench measures what gpuprof costs a job, beside other profilers, and prints
// Markdown. It exits 1 if a target is missed, and 2 if it could not measure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/samber/lo"
)

type section struct {
	name string
	run  func(*bench)
}

var sections = []section{
	{"slowdown", (*bench).slowdown},
	{"hook", (*bench).hook},
	{"clock", (*bench).clock},
	{"gaps", (*bench).gaps},
	{"accuracy", (*bench).accuracy},
	{"neighbour", (*bench).neighbour},
	{"recorder", (*bench).recorder},
	{"stacks", (*bench).stacks},
	{"growth", (*bench).growth},
	{"disk", (*bench).disk},
	{"writes", (*bench).writes},
	{"ending", (*bench).ending},
	{"killed", (*bench).killed},
	{"views", (*bench).views},
	{"start", (*bench).startAndExit},
	{"slurm", (*bench).slurmHooks},
	{"reading", (*bench).reading},
	{"import", (*bench).importing},
	{"store", (*bench).store},
}

func main() {
	log.SetFlags(log.Ltime)
	b := &bench{}
	flag.StringVar(&b.gpuprof, "gpuprof", "bin/gpuprof", "the gpuprof to measure")
	flag.StringVar(&b.python, "python", "python3", "a Python that has PyTorch")
	flag.StringVar(&b.card, "card", "", "the directory of the simulated card")
	flag.StringVar(&b.pySpy, "py-spy", "py-spy", "the py-spy to compare with")
	flag.StringVar(&b.bpftrace, "bpftrace", "bpftrace", "the bpftrace to compare with")
	flag.StringVar(&b.duckDB, "duckdb", "duckdb", "the DuckDB to compare with")
	subsetFlag("sections", &sections, func(s section, _ int) string { return s.name })
	subsetFlag("workloads", &workloads, func(w workload, _ int) string { return w.name })
	subsetFlag("contenders", &contenders, func(c contender, _ int) string { return c.name })
	flag.Float64Var(&b.scale, "scale", 1, "multiply the length of each measurement by this")
	flag.IntVar(&b.pairs, "pairs", 0, "fresh pairs of processes for gpuprof and the noise floor (default: by workload)")
	flag.BoolVar(&b.keep, "keep", false, "keep the jobs' logs and run directories")
	flag.Parse()
	if flag.NArg() > 0 || !(b.scale > 0) || b.pairs < 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := attempt(b.run); err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if verdicts[verdictMissed] > 0 {
		os.Exit(1)
	}
}

// subsetFlag defines a flag that narrows a list to the items that it names.
func subsetFlag[T any](flagName string, items *[]T, nameOf func(T, int) string) {
	all, known := *items, lo.Map(*items, nameOf)
	flag.Func(flagName, "some of `"+strings.Join(known, ",")+"`", func(list string) error {
		*items = nil
		for name := range strings.SplitSeq(list, ",") {
			i := slices.Index(known, name)
			if i < 0 {
				return fmt.Errorf("there is no %q", name)
			}
			*items = append(*items, all[i])
		}
		return nil
	})
}

func (b *bench) run() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b.ctx, b.dir = ctx, must(os.MkdirTemp("", "gpuprof-bench-"))
	defer b.discard(b.dir)
	b.setUp()
	b.describeMachine()
	var failures error
	for _, s := range sections {
		start := time.Now()
		// One broken section must not cost the figures of the others.
		if err := b.isolate(func() { s.run(b) }); err != nil {
			paragraph("The %s section could not finish.", s.name)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		check(context.Cause(ctx))
		log.Printf("%s took %.0f s", s.name, time.Since(start).Seconds())
	}
	paragraph("Targets: %d met, %d missed, %d too noisy to tell.",
		verdicts[verdictMet], verdicts[verdictMissed], verdicts[verdictUnclear])
	check(failures)
}

// failure is why a measurement cannot go on. Nothing can be done about one but to give the measurement up,
// so it travels as a panic to the nearest attempt.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// require fails the measurement unless ok.
func require(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// attempt gives the failure that ended a measurement, or nil. Any other panic is a bug, and goes on.
func attempt(measure func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	measure()
	return nil
}
