package serve

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuprof/gpuprof/report/internal/html"
	"github.com/gpuprof/gpuprof/report/internal/jobs"
	"github.com/gpuprof/gpuprof/report/internal/listing"
	"github.com/gpuprof/gpuprof/report/internal/summary"
)

const defaultDays = 30

func (all *runs) fleet(query url.Values) html.Fleet {
	fleet := html.Fleet{Where: strings.Join(all.listing.Roots, ", ")}
	if !all.isStore() {
		fleet.Entries = all.runEntries()
		return fleet
	}
	if fleet.Days, _ = strconv.Atoi(query.Get("days")); !slices.Contains(listing.Days, fleet.Days) {
		fleet.Days = defaultDays
	}
	if err := all.checkPrivacy(); err != nil {
		fleet.Problems = []error{err}
	} else {
		fleet.Entries, fleet.Problems = all.store.Entries(fleet.Days)
	}
	return fleet
}

func (all *runs) runEntries() (entries []*listing.Entry) {
	found, problems := all.listing.Runs()
	views := all.views(found, summary.Found.MayBeRecording)
	var resting []listing.Named
	for _, f := range found {
		name := all.nameOf(f.Dirs[0])
		if view := views[name]; view != nil {
			entries = append(entries, listing.OfRun(name, view.Report, view.State))
		} else {
			resting = append(resting, listing.Named{Name: name, Found: f})
		}
	}
	for _, problem := range problems {
		if unreadable, isOne := errors.AsType[summary.UnreadableError](problem); isOne {
			entries = append(entries, listing.Unreadable(all.nameOf(unreadable.Dir), problem))
		}
	}
	return append(entries, all.entries.Entries(resting)...)
}

// checkPrivacy keeps an administrator from showing everybody's jobs to whoever shares the machine.
func (all *runs) checkPrivacy() error {
	if all.token != "" || !all.isStore() {
		return nil
	}
	isOthers := func(dir string) bool { return filepath.Base(dir) != fmt.Sprint("uid=", os.Getuid()) }
	for _, tree := range []string{jobs.Ended, jobs.Live} {
		if users, _, _ := jobs.Users(all.store.Dir, tree); slices.ContainsFunc(users, isOthers) {
			return errors.New("the store has other users' jobs, which only a token keeps private; start `gpuprof serve` again with --token auto")
		}
	}
	return nil
}
