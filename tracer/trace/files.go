package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

// Table is what a recorder had written of one table when it wrote its manifest.
type Table struct {
	// These are a table, and its files and rows so far.
	Name  string `json:"name"`
	Files int    `json:"files"`
	Rows  int64  `json:"rows"`
}

// rowsNotWritten is among the losses of every manifest that a recorder wrote.
const rowsNotWritten = "rows_not_written"

// Part is the files of one recorder. Parts may be scanned at the same time.
type Part struct {
	// Recorder is empty for files that are not named as a recorder names them.
	Recorder string
	dir      string
	// These are by table: its files' names, and the rows that its manifest promises.
	files map[string][]string
	rows  map[string]int64
}

// listing has the names of Parquet files, by recorder and then by table.
type listing map[string]map[string][]string

func (l listing) add(recorder, table string, names ...string) {
	if l[recorder] == nil {
		l[recorder] = map[string][]string{}
	}
	l[recorder][table] = append(l[recorder][table], names...)
}

// audit holds a run's files against its manifests.
type audit struct {
	dir     string
	damaged []error
	// short has the tables that lack a file.
	short map[string]bool
}

func (a *audit) note(why string, path ...string) {
	a.damaged = append(a.damaged, fmt.Errorf("%s: %s", filepath.Join(a.dir, filepath.Join(path...)), why))
}

// Parts lists the run's files as of now. It names those that are missing or that no
// recorder wrote, and the manifests and folders that could not be read.
func (r *Run) Parts() (parts []Part, damaged []error) {
	a := audit{dir: r.dir, damaged: slices.Clone(r.damaged), short: map[string]bool{}}
	listed, kept, rows := a.list(), listing{}, map[string]map[string]int64{}
	strays := map[string][]string{}
	for _, m := range r.Manifests {
		rows[m.Recorder] = map[string]int64{}
		for i, t := range Tables {
			own, extra, promised := a.holdToManifest(&m, i, listed[m.Recorder][t.Name])
			kept.add(m.Recorder, t.Name, own...)
			strays[t.Name], rows[m.Recorder][t.Name] = append(strays[t.Name], extra...), promised
		}
		delete(listed, m.Recorder)
	}
	for _, recorder := range slices.Sorted(maps.Keys(listed)) {
		if recorder != "" && a.isRecorder(recorder, len(listed[recorder])) {
			kept[recorder] = listed[recorder]
			continue
		}
		for table, names := range listed[recorder] {
			strays[table] = append(strays[table], names...)
		}
	}
	for _, t := range Tables {
		for _, name := range strays[t.Name] {
			// It may be the missing one, renamed. In a run that some other program wrote, any name may be right.
			if a.short[t.Name] || !slices.ContainsFunc(r.Manifests, isByRecorder) {
				kept.add("", t.Name, name)
			} else {
				a.note("no recorder wrote it, so it is left out; remove it, since SQL would count it", t.Name, name)
			}
		}
	}
	for _, recorder := range slices.Sorted(maps.Keys(kept)) {
		parts = append(parts, Part{Recorder: recorder, dir: r.dir, files: kept[recorder], rows: rows[recorder]})
	}
	return parts, a.damaged
}

func isByRecorder(m Manifest) bool { return lo.HasKey(m.Losses, rowsNotWritten) }

func (a *audit) list() listing {
	listed := listing{}
	for _, t := range Tables {
		entries, err := os.ReadDir(filepath.Join(a.dir, t.Name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			a.note(layout.Cause(err).Error(), t.Name)
		}
		for _, entry := range entries {
			if layout.IsSegment(entry.Name()) {
				listed.add(layout.RecorderOf(entry.Name()), t.Name, entry.Name())
			}
		}
	}
	return listed
}

// holdToManifest divides the files of a table that bear a recorder's name, and gives the rows that they should have.
func (a *audit) holdToManifest(m *Manifest, index int, names []string) (own, extra []string, rows int64) {
	table, files := Tables[index].Name, 0
	at := slices.IndexFunc(m.Tables, func(t Table) bool { return t.Name == table })
	switch {
	case at >= 0:
		files, rows = m.Tables[at].Files, m.Tables[at].Rows
	case m.Tables == nil && m.Closed && isByRecorder(*m) && index < firstTables:
		// Older manifests have no list. Every table of theirs had a file, and their numbers no gap.
		files = max(len(names), 1)
	}
	own, extra = lo.FilterReject(names, func(name string, _ int) bool {
		return at < 0 || !m.Closed || layout.NumberOf(name) < files
	})
	// A file that the disk refused leaves a gap, which the manifest records. The count of rows is still checked.
	if m.Losses[rowsNotWritten] > 0 {
		return own, extra, rows
	}
	present := lo.Keyify(names)
	for n := range files {
		if name := layout.Segment(m.Recorder, n); !lo.HasKey(present, name) {
			a.note("it is missing; copy the run again, whole", table, name)
			a.short[table] = true
			return own, extra, 0
		}
	}
	return own, extra, rows
}

// isRecorder is for a name on some tables' files that none of the manifests has.
func (a *audit) isRecorder(name string, tables int) bool {
	// Its manifest is damaged, which has been said, or is newer than the others.
	if _, err := os.Lstat(filepath.Join(a.dir, layout.Manifest(name))); err == nil {
		return true
	}
	if tables > 1 {
		a.note("it is missing; copy the run again, whole", layout.Manifest(name))
	}
	return tables > 1
}
