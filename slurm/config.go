// Package slurm decides what Slurm's prolog should record, and finds that recorder again for the epilog.
// docs/slurm.md is the administrator's page.
//
// It is gpuprof's own plumbing, and not meant for users.
package slurm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxConfigBytes = 1 << 20
	leastMemory    = 32 << 20
)

// Config is the administrator's file. Without Squeue, a job has no final state.
type Config struct {
	Output         string   `toml:"output"`
	OptIn          bool     `toml:"opt_in"`
	Partitions     []string `toml:"partitions"`
	SkipPartitions []string `toml:"skip_partitions"`
	GPUJobsOnly    bool     `toml:"gpu_jobs_only"`
	Budget         string   `toml:"budget"`
	HangAfter      string   `toml:"hang_after"`
	Stacks         string   `toml:"stacks"`
	DCGMExporter   string   `toml:"dcgm_exporter"`
	MaxSize        Size     `toml:"max_size"`
	MemoryLimit    Size     `toml:"memory_limit"`
	Store          string   `toml:"store"`
	StoreRetention string   `toml:"store_retention"`
	TextfileDir    string   `toml:"textfile_dir"`
	Squeue         string   `toml:"squeue"`
	HookDir        string   `toml:"hook_dir"`
	Capture        string   `toml:"capture"`

	path string
}

// Size is a number of bytes, written with its unit.
type Size struct{ Bytes int64 }

// UnmarshalText refuses a bare number, which Slurm's own files would take for megabytes.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	s.Bytes = int64(n)
	if err != nil || s.Bytes <= 0 || !bytes.ContainsAny(text, "BbKkMmGgTt") || bytes.ContainsRune(text, ',') {
		return errors.New(`it needs a size with its unit, such as "2GiB"`)
	}
	return nil
}

var placeholder = regexp.MustCompile(`\{[^}]*\}|%.`)

// ReadConfig gives the defaults for whatever the file leaves out. If there is none, that is an error only if it is required.
func ReadConfig(path string, required bool) (Config, error) {
	c := Config{
		Output: "{workdir}/gpuprof-{job}", Budget: "1%", Stacks: "on", Squeue: "squeue", HookDir: "/var/tmp", Capture: "off",
		MaxSize: Size{2 << 30}, MemoryLimit: Size{512 << 20}, path: path,
	}
	text, err := readBounded(path)
	if errors.Is(err, fs.ErrNotExist) && !required {
		return c, nil
	} else if err != nil {
		return c, fmt.Errorf("%w; correct the file, or the path to it", err)
	}
	err = toml.NewDecoder(
		transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(unicode.UTF8.NewDecoder()))).DisallowUnknownFields().Decode(
		&c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return c, fmt.Errorf("%s:%d: there is no setting %s; use those in docs/slurm.md",
			path, line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		return c, fmt.Errorf("%s:%d: %s; write it as TOML in UTF-8, with text in quotes",
			path, line, strings.TrimPrefix(err.Error(), "toml: "))
	}
	switch unfilled := placeholder.FindString(fill(c.Output, "/", "1", "name", "1")); {
	case err != nil:
		return c, fmt.Errorf("%s: %w; write it as docs/slurm.md shows", path, err)
	case unfilled != "":
		return c, fmt.Errorf("%s: output has %s; use {workdir}, {job}, {user} or {uid}", path, unfilled)
	case !strings.Contains(c.Output, "{job}") || !filepath.IsAbs(fill(c.Output, "/", "1", "name", "1")):
		return c, fmt.Errorf("%s: cannot use output %q; start it with / or {workdir}, and put {job} in it", path, c.Output)
	case slices.ContainsFunc([]string{c.Store, c.TextfileDir, c.HookDir}, func(dir string) bool { return dir != "" && !filepath.IsAbs(dir) }):
		return c, fmt.Errorf("%s: store, textfile_dir and hook_dir must each start with /; give the whole path", path)
	case !slices.Contains([]string{"off", "auto"}, c.Capture) || c.Capture == "auto" && c.HookDir == "":
		return c, fmt.Errorf(`%s: cannot use capture %q; give "off" or, with a hook_dir, "auto"`, path, c.Capture)
	case c.MemoryLimit.Bytes < leastMemory:
		return c, fmt.Errorf(`%s: memory_limit is too small to record anything; give "32MiB" or more`, path)
	}
	return c, nil
}

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is over 1 MiB", path)
	}
	return text, err
}

func fill(pattern, workDir, job, user, uid string) string {
	return strings.NewReplacer("{workdir}", workDir, "{job}", job, "{user}", user, "{uid}", uid).Replace(pattern)
}

// String gives every setting, as a file would.
func (c Config) String() string {
	text, _ := toml.Marshal(c)
	return string(text)
}

// MarshalText is exact, so that what String gives reads back the same.
func (s Size) MarshalText() ([]byte, error) {
	if text := strings.ReplaceAll(humanize.IBytes(uint64(s.Bytes)), " ", ""); s.isExactly(text) {
		return []byte(text), nil
	}
	return fmt.Appendf(nil, "%dB", s.Bytes), nil
}

func (s Size) isExactly(text string) bool {
	n, _ := humanize.ParseBytes(text)
	return int64(n) == s.Bytes
}
