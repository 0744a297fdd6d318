//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// varying is a time, a share, a change (as +40% or x12), a pid or the length of warm-up, but not a rank or a line's number.
	varying = regexp.MustCompile(`[-+]?\d[\d.]* ?(?:[mµn]?s\b|%)|\bx\d+\b|pid \d+|\d+ left out`)
	// diff mentions p99 only if the runs are quiet enough. The table of lines leaves out a column that is empty.
	optional = strings.NewReplacer(" p99 went from # to #.", "", " beneath it running", " running", " data - #", " data #")
)

// gist leaves out of some output what differs between machines.
func gist(output, host string) string {
	words := strings.Fields(strings.ReplaceAll(output, " on "+host, " on vm"))
	return optional.Replace(varying.ReplaceAllString(strings.Join(words, " "), "#"))
}

// TestTheGuideLeadsFromASlowJobToItsFix runs each of its commands, and wants the output that it shows.
func TestTheGuideLeadsFromASlowJobToItsFix(t *testing.T) {
	needRoot(t)
	dir, all := t.TempDir(), pages(t)
	succeed(t, os.CopyFS(dir, os.DirFS("../../docs/examples/guide")))
	succeed(t, os.Symlink(traceOf(t, copyingJob, 1), filepath.Join(dir, "trace.json.gz")))
	host, _ := os.Hostname()
	guide, ran := all["../../docs/guide.md"], 0
	for _, block := range consoleBlock.FindAllStringSubmatch(guide, -1) {
		for _, part := range strings.Split("\n"+block[1], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(part, "\n")
			run := shell(dir, "set +e; "+command)
			run.Env = append(os.Environ(), "OMP_NUM_THREADS=1", fmt.Sprint("PET_MASTER_PORT=", freePort(t)),
				fmt.Sprintf("PATH=%s:%s:%s", filepath.Dir(binary), filepath.Dir(python(t)), os.Getenv("PATH")))
			said, err := run.CombinedOutput()
			if ran++; err != nil {
				t.Fatalf("%s: %v\n%s", command, err, said)
			}
			// The guide's trace is a public one, which is no part of the project. What doctor finds depends on the machine.
			if strings.HasPrefix(command, "gpuprof import") || command == "gpuprof doctor" {
				shown = strings.Join(regexp.MustCompile(`(?m)^(GPU time.*|What works here for root)$`).FindAllString(shown, -1), "")
			}
			// A noisy machine may earn a finding of its own, between two paragraphs.
			for passage := range strings.SplitSeq(strings.ReplaceAll("\n"+shown+"\n", "\n...\n", "\n\n"), "\n\n") {
				if !strings.Contains(gist(string(said), host), gist(passage, "vm")) {
					t.Errorf("%s did not print\n%s\nbut\n%s", command, passage, said)
				}
			}
		}
	}
	if ran < 15 {
		t.Errorf("found only %d commands", ran)
	}
	for _, block := range consoleBlock.FindAllStringSubmatch(all["../../README.md"], -1) {
		for line := range strings.Lines(block[1]) {
			if !strings.Contains(guide, line) {
				t.Errorf("the README shows %q, and the guide does not", line)
			}
		}
	}
}
