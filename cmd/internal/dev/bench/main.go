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
)

type options struct {
	gpuprof, python, pySpy, bpftrace, duckDB, card string

	sections   []section
	workloads  []workload
	contenders []contender
	scale      float64
	pairs      int
	keep       bool
}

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
	missed, err := run(parseFlags())
	switch {
	case err != nil:
		log.Print(err)
		os.Exit(2)
	case missed:
		os.Exit(1)
	}
}

func parseFlags() options {
	o := options{sections: sections, workloads: workloads, contenders: contenders}
	flag.StringVar(&o.gpuprof, "gpuprof", "bin/gpuprof", "the gpuprof to measure")
	flag.StringVar(&o.python, "python", "python3", "a Python that has PyTorch")
	flag.StringVar(&o.card, "card", "", "the directory of the simulated card")
	flag.StringVar(&o.pySpy, "py-spy", "py-spy", "the py-spy to compare with")
	flag.StringVar(&o.bpftrace, "bpftrace", "bpftrace", "the bpftrace to compare with")
	flag.StringVar(&o.duckDB, "duckdb", "duckdb", "the DuckDB to compare with")
	subsetFlag("sections", &o.sections, func(s section) string { return s.name })
	subsetFlag("workloads", &o.workloads, func(w workload) string { return w.name })
	subsetFlag("contenders", &o.contenders, func(c contender) string { return c.name })
	flag.Float64Var(&o.scale, "scale", 1, "multiply the length of each measurement by this")
	flag.IntVar(&o.pairs, "pairs", 0, "fresh pairs of processes for gpuprof and the noise floor (default: by workload)")
	flag.BoolVar(&o.keep, "keep", false, "keep the jobs' logs and run directories")
	flag.Parse()
	if flag.NArg() > 0 || !(o.scale > 0) || o.pairs < 0 {
		flag.Usage()
		os.Exit(2)
	}
	return o
}

// subsetFlag defines a flag that narrows a list to the items that it names.
func subsetFlag[T any](flagName string, items *[]T, nameOf func(T) string) {
	all := *items
	var known []string
	for _, item := range all {
		known = append(known, nameOf(item))
	}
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

func run(o options) (missed bool, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b := &bench{options: o, ctx: ctx, stated: map[string][]float64{}, page: page{verdicts: map[verdict]int{}}}
	defer b.close()
	if err := attempt(b.setUp); err != nil {
		return false, err
	}

	b.describeMachine()
	for _, s := range o.sections {
		start := time.Now()
		// One broken section must not cost the figures of the others.
		if failure := attempt(func() { s.run(b) }); failure != nil {
			b.page.text("The %s section could not finish.", s.name)
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failure))
		}
		if ctx.Err() != nil {
			return false, errors.New("interrupted")
		}
		log.Printf("%s took %.0f s", s.name, time.Since(start).Seconds())
	}
	b.page.summary()
	return b.page.verdicts[verdictMissed] > 0, err
}
