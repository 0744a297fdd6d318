// Package preload holds the library that takes the hook into every Python of a job, unseen by the job's scripts.
//
// Any variable that stays set changes some script, since scripts test and replace PYTHONPATH and LD_PRELOAD alike.
// So this library takes itself out of LD_PRELOAD before a program's main runs. It puts itself back at each exec, if the
// new program can open it. In a Python, it runs the source that has been appended to its file. Its code is in c/.
// The hook also has it time the calls in which PyTorch waits for CUDA, which takes no privilege.
//
// It is gpuprof's own plumbing, and not meant for users.
package preload

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"runtime"
	"strings"
)

//go:generate ./build.sh

//go:embed library_*.so
var libraries embed.FS

const (
	// Name is that of a job's copy. c/variable.c has it too.
	Name = "gpuprof-hook.so"
	// Variable gives the launcher the path of that copy. The job never sees it.
	Variable = "GPUPROF_HOOK"

	// c/variable.c has these too.
	placeholder = "the paths of gpuprof's hook"
	pathBytes   = 1024
)

// CheckPath refuses one that LD_PRELOAD would split or expand, or that Apptainer's shell would.
func CheckPath(path string) error {
	if len(path) >= pathBytes || strings.ContainsAny(path, ": \t\n$`'\"\\;&|<>()*?[]{}") {
		return errors.New("LD_PRELOAD cannot hold its path")
	}
	return nil
}

// Library makes a job's copy, which is to be at path, two directories below a shared one. It falls back on spare,
// which may be empty. python is the hook's sources, a zero byte, and the code that starts them.
func Library(path, spare string, python []byte) ([]byte, error) {
	if err := errors.Join(CheckPath(path), CheckPath(spare)); err != nil {
		return nil, err
	}
	library, err := libraries.ReadFile("library_" + runtime.GOARCH + ".so")
	if err != nil {
		return nil, fmt.Errorf("the hook is not built for %s", runtime.GOARCH)
	}
	paths := library[bytes.Index(library, []byte(placeholder)):]
	copy(paths, path+"\x00")
	copy(paths[pathBytes:], spare)
	return append(append(library, 0), python...), nil
}
