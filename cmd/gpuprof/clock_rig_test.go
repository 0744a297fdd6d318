//go:build linux && cgo

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// No test guesses how long work takes. A planted sleep is the least that a time can be, and the job's own clock,
// in testdata/clock.py, says what it was.

// timedMS gives in order the times that the job noted under a name. A pid of "" is any.
func (i *invocation) timedMS(pid, name string) (times []float64) {
	text, _ := os.ReadFile(filepath.Join(i.Dir, "clock.csv"))
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(strings.TrimSpace(line), ",")
		if fields[1] == name && cmp.Or(pid, fields[0]) == fields[0] {
			ms, _ := strconv.ParseFloat(fields[2], 64)
			times = append(times, ms)
		}
	}
	return times
}

// wantPlanted checks the number of steps of a kind, and that each phase took at least the milliseconds planted in it.
// A sleep is never short and the phases add up to the step, so time that went to the wrong phase leaves another short.
func (i *invocation) wantPlanted(kind string, steps int, phases string) {
	i.t.Helper()
	i.wantPhasesToAddUp()
	columns, want := []string{"count(*)"}, []string{strconv.Itoa(steps)}
	for pair := range strings.FieldsSeq(phases) {
		phase, ms, _ := strings.Cut(pair, "=")
		columns = append(columns, fmt.Sprintf("least(median(coalesce(%s_ns, 0)) / 1e6, %s)::INT", phase, ms))
		want = append(want, ms)
	}
	i.wantRows(fmt.Sprintf("SELECT %s FROM steps WHERE kind = '%s'", strings.Join(columns, ", "), kind), strings.Join(want, ","))
}
