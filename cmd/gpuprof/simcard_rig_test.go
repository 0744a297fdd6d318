//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func cardPython(t *testing.T) string { return installed(t, "GPUPROF_TEST_CARD", "python") }

// onCard runs gpuprof on fresh simulated cards. Their timelines will be in the invocation's directory.
func (i *invocation) onCard(cards int) *invocation {
	i.Path = installed(i.t, "GPUPROF_TEST_CARD", "with-card")
	i.Args = append([]string{i.Path}, i.Args...)
	i.Env = append(i.Env, fmt.Sprint("SIMCARD_COUNT=", cards), "SIMCARD_WAIT=sleep", "SIMCARD_DIR=.",
		"HF_HUB_OFFLINE=1")
	return i
}

// onCardsAsEachUser runs a script as one rank on each card, side by side as root and as nobody.
func onCardsAsEachUser(t *testing.T, cards int, flags, scriptAndArgs []string, check func(*testing.T, *invocation)) {
	const ranks = `for rank in $(seq 0 $((SIMCARD_COUNT - 1))); do
		RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$SIMCARD_COUNT "$@" & pids="$pids $!"
	done
	for pid in $pids; do wait $pid || { kill $pids; exit 1; }; done`
	for user, prefix := range map[string][]string{"root": nil, "nobody": becomeNobody} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			needRoot(t)
			args := append([]string{"run", "-o", "run"}, flags...)
			args = append(args, "--")
			if cards > 1 {
				args = append(args, "sh", "-c", ranks, "sh")
			}
			args = append(append(args, cardPython(t)), scriptAndArgs...)
			env := []string{"MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", freePort(t))}
			check(t, gpuprof(t, env, args...).onCard(cards).withinReach(prefix...).finish(0))
		})
	}
}

// cardWork is a line of a simulated card's timeline.
type cardWork struct {
	launched, start, end int64
	name                 string
}

func (i *invocation) timeline(pid int) (timeline []cardWork) {
	i.t.Helper()
	text, err := os.ReadFile(filepath.Join(i.Dir, fmt.Sprint("timeline-", pid)))
	if err != nil {
		i.t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		work := cardWork{name: strings.SplitN(strings.TrimSpace(line), " ", 5)[4]}
		if _, err := fmt.Sscan(line, &work.launched, &work.start, &work.end); err != nil {
			i.t.Fatal(err)
		}
		timeline = append(timeline, work)
	}
	return timeline
}
