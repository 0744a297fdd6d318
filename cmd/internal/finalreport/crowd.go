package finalreport

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
)

// Gathering a run reads something of every recorder, so in a large one only the last few to end do it.
const (
	// smallRun is the most recorders that all gather.
	smallRun = 8
	// lastFew do, and not only the last, in case that one is killed.
	lastFew = 3
	// silentFor is the age of a manifest whose recorder is dead, even if it had settled.
	silentFor = 2 * deadAfter
	// closingWait allows for a thousand manifests being synced at once.
	closingWait = 4 * time.Second
)

// Census is what the names of a run's files tell, with none of them opened.
type Census struct {
	Recorders int
	// Ended have left their snapshot, which comes just before their last manifest.
	Ended int
	// Running counts the rest, if they seem alive, and stops once it is over lastFew.
	Running int
}

func (r *Reporter) Census(self string) (c Census) {
	dir, err := os.Open(r.Dir)
	if err != nil {
		return c
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	isThere := lo.Keyify(names)
	for _, name := range names {
		if !strings.HasPrefix(name, "manifest-") || !strings.HasSuffix(name, ".json") {
			continue
		}
		c.Recorders++
		recorder := strings.TrimSuffix(strings.TrimPrefix(name, "manifest-"), ".json")
		if recorder == self || lo.HasKey(isThere, ".summary-"+recorder) {
			c.Ended++
		} else if c.Running <= lastFew && isFresh(filepath.Join(r.Dir, name)) {
			c.Running++
		}
	}
	return c
}

func isFresh(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) < silentFor
}

// concludeInCrowd is Conclude for a large run.
func (e Ending) concludeInCrowd(census Census, together bool) []byte {
	// The sum grows with a new attempt, even if the last one's snapshots have been deleted.
	if census.Running <= lastFew && e.Recorder.ClaimReport(census.Recorders+census.Ended) {
		// One that is still running will find more ended, and so win a claim of its own.
		if text := e.report(e.awaitClosed(census), together); census.Running == 0 || !together {
			return text
		}
	}
	if together {
		return nil
	}
	return fmt.Appendf(textOf(e.Own),
		"\nThat is this command alone. The last of the %d in %s to end saves the report of them all.\n", census.Recorders, e.Dir)
}

// awaitClosed gives those that have ended the time to say so in their manifests. The last to claim has nobody after it.
func (e Ending) awaitClosed(census Census) Count {
	wait := lo.Ternary(census.Running == 0, closingWait, peersWait)
	return e.await(e.Files.Count(e.Self), wait, func(c Count) bool { return c.Closed >= census.Ended })
}
