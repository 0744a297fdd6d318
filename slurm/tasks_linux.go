package slurm

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/gpuprof/gpuprof/wrap/job"
)

// offersDir is where task-prolog.sh and enroot-hook.sh look for a job's Python hook.
// Users can look in it, and cannot list it.
const offersDir, offersMode = "/run/gpuprof-tasks", 0o711

func (j Job) offer() string { return filepath.Join(offersDir, j.Name()) }

// PromiseHook has the job's first tasks wait a moment for OfferHook.
func (j Job) PromiseHook() {
	makeOpenDir(offersDir, offersMode)
	_ = os.WriteFile(j.offer()+".soon", nil, 0o600)
}

// OfferHook takes the variables that the recorder has for the job's tasks. With none, it withdraws the offer.
func (j Job) OfferHook(variables []string) {
	_ = os.Remove(j.offer())
	// Anybody can read a link, so it stops above the hook's directory, whose name is secret.
	if pipe := job.Getenv(variables, "GPUPROF_MARKS"); pipe != "" {
		_ = os.Symlink(filepath.Dir(filepath.Dir(pipe)), j.offer())
	}
	_ = os.Remove(j.offer() + ".soon")
}

//go:embed enroot-hook.sh
var enrootHook []byte

// enrootHookName is in the packages too, for jobs that began before any prolog of gpuprof's ran on their node.
const enrootHookName = "hooks.d/50-gpuprof.sh"

// prepareEnroot keeps the task prolog from killing tasks under Pyxis. Jobs that are not recorded need it as well.
func prepareEnroot(path []string) (err error) {
	dirs := enrootDirs(path)
	if len(dirs) == 0 {
		return nil
	}
	for _, dir := range dirs {
		err = errors.Join(err, installEnrootHook(filepath.Join(dir, enrootHookName)))
	}
	if err = errors.Join(err, noteTaskProlog(ReadSlurmConf().Value("taskprolog"))); err != nil {
		return fmt.Errorf("tasks under Pyxis may fail: %q; put enroot-hook.sh in enroot's hooks.d", err)
	}
	return nil
}

var (
	// enroot is a shell script, with the place of its settings written in. Those may name another for its hooks.
	enrootConf    = regexp.MustCompile(`"(/[^"\n]*)/enroot\.conf"`)
	enrootSysconf = regexp.MustCompile(`(?m)^[ \t]*ENROOT_SYSCONF_PATH[ \t=]+["']?(/[^"'\s]*)`)
)

// enrootDirs lists those of enroot's settings, and is empty on a node that has no enroot.
func enrootDirs(path []string) (dirs []string) {
	candidates := []string{"/etc/enroot", "/usr/local/etc/enroot"}
	for _, bin := range path {
		script, _ := readBounded(filepath.Join(bin, "enroot"), maxConfigBytes)
		if match := enrootConf.FindSubmatch(script); match != nil && filepath.IsAbs(bin) {
			candidates = []string{string(match[1])}
			break
		}
	}
	for _, dir := range candidates {
		files, _ := filepath.Glob(filepath.Join(dir, "enroot.conf.d/*.conf"))
		for _, file := range append([]string{filepath.Join(dir, "enroot.conf")}, files...) {
			text, _ := readBounded(file, maxConfigBytes)
			if match := enrootSysconf.FindSubmatch(text); match != nil {
				dir = string(match[1])
				break
			}
		}
		if _, err := os.Stat(dir); err == nil {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// installEnrootHook replaces it in one step, since containers may be starting.
func installEnrootHook(path string) error {
	if installed, _ := os.ReadFile(path); bytes.Equal(installed, enrootHook) {
		return nil
	}
	makeOpenDir(filepath.Dir(path), 0o755)
	return ReplaceFile(path, enrootHook, 0o755)
}

// ReplaceFile writes one that other programs may be reading, in one step and whatever the umask.
func ReplaceFile(path string, data []byte, mode os.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".gpuprof-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// noteTaskProlog tells enroot's hook where the site keeps the script. A site's own script is left to the site.
func noteTaskProlog(path string) error {
	link := filepath.Join(offersDir, ".task-prolog")
	if script, _ := readBounded(path, maxConfigBytes); !bytes.Contains(script, []byte(offersDir)) {
		_ = os.Remove(link)
		return nil
	}
	if noted, _ := os.Readlink(link); noted == path {
		return nil
	}
	makeOpenDir(offersDir, offersMode)
	fresh := fmt.Sprint(link, ".", os.Getpid())
	if err := os.Symlink(path, fresh); err != nil {
		return err
	}
	return os.Rename(fresh, link)
}

// makeOpenDir overrides the umask. Whatever then writes in the directory tells of a failure.
func makeOpenDir(path string, mode os.FileMode) {
	if os.Mkdir(path, mode) == nil {
		_ = os.Chmod(path, mode)
	}
}
