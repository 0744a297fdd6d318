package pyhook

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/gpuprof/gpuprof/wrap/preload"
)

//go:embed python/boot.py python/_gpuprof/*.py
var source embed.FS

// Marking says what the hook is to mark.
type Marking struct {
	Torch, Archives, TimesDevice bool
	Phases                       []Phase
}

// LibraryPath is the file to preload, of the hook in dir.
func LibraryPath(dir string) string { return filepath.Join(dir, preload.Name) }

// Install writes the hook into dir, as one file. spare is where the launcher keeps a copy of it, or is empty.
func Install(dir, spare string, marking Marking) error {
	library, err := preload.Library(LibraryPath(dir), spare, program(dir, marking))
	if err != nil {
		return err
	}
	// No process may find a part of it. The library takes a file that it can execute for one that it can load.
	partial := LibraryPath(dir) + ".new"
	if err := os.WriteFile(partial, library, 0o700); err != nil {
		return err
	}
	return os.Rename(partial, LibraryPath(dir))
}

// Places lists the directories that the hook's own may be made in, in the order to try them.
func Places(preferred string) []string { return []string{preferred, "/tmp", "/var/tmp", "/dev/shm"} }

// program gives the modules as boot.py reads them, and then boot.py.
func program(dir string, marking Marking) []byte {
	var modules []string
	files, _ := fs.Glob(source, "python/_gpuprof/*.py")
	for _, file := range files {
		text, _ := source.ReadFile(file)
		name := strings.TrimSuffix("_gpuprof."+strings.TrimSuffix(path.Base(file), ".py"), ".__init__")
		if name == "_gpuprof.settings" {
			text = []byte(settings(dir, marking))
		}
		modules = append(modules, name+"\n"+string(text))
	}
	boot, _ := source.ReadFile("python/boot.py")
	return []byte(strings.Join(modules, "\f") + "\x00" + string(boot))
}

// settings gives the module for which settings.py stands in.
func settings(dir string, marking Marking) string {
	// JSON's strings and lists are Python's too.
	phases := [][]string{}
	for _, p := range marking.Phases {
		phases = append(phases, []string{p.Name, p.Module, p.Function})
	}
	list, _ := json.Marshal(phases)
	python := map[bool]string{false: "False", true: "True"}
	return fmt.Sprintf(`import sys
DIRECTORY = bytes.fromhex("%x").decode(sys.getfilesystemencoding(), "surrogateescape")
MARKS_TORCH = %s
MARKS_ARCHIVES = %s
TIMES_DEVICE = %s
PHASES = %s
`, dir, python[marking.Torch], python[marking.Archives], python[marking.TimesDevice], list)
}
