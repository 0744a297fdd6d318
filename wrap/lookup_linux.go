package wrap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

type commandError struct {
	code    int
	message string
}

func (e commandError) Error() string { return e.message }
func (e commandError) ExitCode() int { return e.code }

func cannotExecute(name string, cause error) error {
	return commandError{126, fmt.Sprintf("cannot execute %s: %v; name an executable file, or put its interpreter first", name, cause)}
}

// lookUp foresees whether execvp will find the command, so that a typo is
// refused before anything has been created.
func lookUp(command []string) error {
	if len(command) == 0 || command[0] == "" {
		return errors.New("no command to run; give one after --")
	}
	name := command[0]
	searched := !strings.Contains(name, "/")
	var refusal error
	for _, path := range candidates(name) {
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist), searched && (err != nil || info.IsDir()):
		case err != nil:
			refusal = errors.Unwrap(err)
		case info.IsDir():
			refusal = syscall.EISDIR
		default:
			if refusal = unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS); refusal == nil {
				return nil
			}
		}
	}
	if refusal != nil {
		return cannotExecute(name, refusal)
	}
	return commandError{127, name + ": command not found; check its spelling and PATH"}
}

func candidates(name string) (paths []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	search, set := os.LookupEnv("PATH")
	if !set {
		search = "/bin:/usr/bin"
	}
	for dir := range strings.SplitSeq(search, ":") {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}
