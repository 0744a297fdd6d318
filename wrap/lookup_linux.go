package wrap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"
)

func cannotExecute(name string, cause error) error {
	return cli.Exit(fmt.Errorf(
		"cannot execute %s: %v; name an executable file, or put its interpreter first", name, cause), 126)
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
	return cli.Exit(name+": command not found; check its spelling and PATH", 127)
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
