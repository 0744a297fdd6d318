package rundir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpuprof/gpuprof/tracer/internal/layout"
)

const gitIgnore = ".gitignore"

// ownFiles has a pattern for each name that gpuprof writes in a run. The job may keep its own files beside them.
func ownFiles() []string {
	patterns := []string{
		layout.RunID, layout.Report, layout.Simulated, "report-[0-9]*.txt", layout.Manifest("*"),
		layout.Snapshot("*"), layout.Feed("*"), layout.Journal("*"),
		".reporter-*", ".capture-*", ".outcome-*", layout.StacksRequest + "*",
		".writable-*", ".*.tmp",
	}
	for _, t := range tables {
		patterns = append(patterns, t.Name+"/*.parquet", t.Name+"/.*.tmp")
	}
	return patterns
}

// hideFromGit keeps a run from making a work tree dirty, which some jobs refuse to start in.
// It says whether it made a .gitignore. A failure costs only that, so it is not reported.
func hideFromGit(dir string) (made bool) {
	err := createNew(filepath.Join(dir, gitIgnore), rules("/", append(ownFiles(), gitIgnore)))
	if errors.Is(err, fs.ErrExist) {
		exclude(dir)
	}
	return err == nil
}

func rules(prefix string, patterns []string) string {
	return "# A run of gpuprof.\n" + prefix + strings.Join(patterns, "\n"+prefix) + "\n"
}

var specialToGit = regexp.MustCompile(`[\\*?\[]`)

// exclude is for a directory whose .gitignore is the user's. It adds to the repository's list, which is not tracked.
func exclude(dir string) {
	dir, _ = filepath.Abs(dir)
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || strings.Contains(dir, "\n") {
		return
	}
	for top := dir; top != filepath.Dir(top); top = filepath.Dir(top) {
		entry, err := os.Lstat(filepath.Join(top, ".git"))
		if err != nil {
			continue
		}
		prefix := specialToGit.ReplaceAllString(filepath.ToSlash(strings.TrimPrefix(dir, top)), `\$0`) + "/"
		addExclusions(gitDir(top), entry, rules(prefix, ownFiles()))
		return
	}
}

// gitDir gives the directory that holds the lists of the work tree at top.
func gitDir(top string) string {
	follow := func(base, file string) string {
		text, _ := layout.Read(file, 1)
		path := strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:"))
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(base, path)
	}
	dir := filepath.Join(top, ".git")
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		// A submodule or a linked work tree names its directory, and the latter shares the lists of another.
		dir = follow(top, dir)
		dir = follow(dir, filepath.Join(dir, "commondir"))
	}
	return dir
}

func addExclusions(git string, entry fs.FileInfo, text string) {
	if old, _ := layout.Read(filepath.Join(git, "info", "exclude"), 1); strings.Contains(string(old), text) {
		return
	}
	// Root must not be led to write outside a repository, or into another's, by links that its owner has left.
	repository, err := os.OpenRoot(git)
	if err != nil {
		return
	}
	defer func() { _ = repository.Close() }()
	if head, err := repository.Stat("HEAD"); err != nil || !haveSameOwner(head, entry) {
		return
	}
	_ = repository.Mkdir("info", 0o777)
	if file, err := repository.OpenFile("info/exclude", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err == nil {
		_, _ = file.WriteString("\n" + text)
		_ = file.Close()
	}
}
