// Package slurm decides what Slurm's prolog should record, and finds that recorder again for the epilog.
// docs/slurm.md is the administrator's page.
//
// It is gpuprof's own plumbing, and not meant for users.
package slurm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"
	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuprof/gpuprof/tracer/redact"
	"github.com/gpuprof/gpuprof/wrap/preload"
)

const (
	maxConfigBytes    = 1 << 20
	maxSlurmConfBytes = 64 << 20
	leastMemory       = 32 << 20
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
	DeviceTiming   string   `toml:"device_timing"`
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

// ReadConfig gives the defaults for whatever the file leaves out.
// If there is none, that is an error only if it is required.
func ReadConfig(path string, required bool) (Config, error) {
	c := Config{
		Output: "{workdir}/gpuprof-{job}", Budget: "1%", Stacks: "on", Squeue: "squeue", HookDir: "/var/tmp", Capture: "off",
		DeviceTiming: "on",
		MaxSize:      Size{2 << 30}, MemoryLimit: Size{512 << 20}, path: path,
	}
	// A link to a file system that is not mounted must not pass for no settings.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) && !required {
		return c, nil
	}
	text, err := readBounded(path, maxConfigBytes)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	}
	if err != nil {
		return c, fmt.Errorf("%w; correct the file, or the path to it", err)
	}
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&c)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return c, fmt.Errorf("%s:%d: there is no setting %s; use those in docs/slurm.md",
			path, line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		return c, fmt.Errorf("%s:%d: %s; write it as TOML in UTF-8, with text in quotes",
			path, line, strings.TrimPrefix(err.Error(), "toml: "))
	} else if err != nil {
		return c, fmt.Errorf("%s: %w; write it as docs/slurm.md shows", path, err)
	}
	c.tidyText()
	if err := cmp.Or(checkKeys(text), c.tidyPartitions(), c.checkDirs(), c.checkValues()); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// checkKeys is needed because the decoder takes a key in any case, and lets the last spelling win.
func checkKeys(text []byte) error {
	var values map[string]any
	_ = toml.Unmarshal(text, &values) // It has been decoded once.
	for _, spellings := range lo.PartitionBy(slices.Sorted(maps.Keys(values)), strings.ToLower) {
		if len(spellings) > 1 {
			return fmt.Errorf("%s and %s are the same setting; keep one", spellings[0], spellings[1])
		}
	}
	return nil
}

// tidyText drops the space around values, and the case of those that are words.
func (c *Config) tidyText() {
	for _, text := range []*string{&c.Output, &c.DCGMExporter, &c.Store, &c.TextfileDir, &c.Squeue, &c.HookDir} {
		*text = strings.TrimSpace(*text)
	}
	for _, word := range []*string{&c.Budget, &c.HangAfter, &c.Stacks, &c.DeviceTiming, &c.StoreRetention, &c.Capture} {
		*word = strings.ToLower(strings.Join(strings.Fields(*word), " "))
	}
}

// placeholder is one of this file's, Slurm's or a shell's, or a character that cannot be seen.
var placeholder = regexp.MustCompile(`\$\{?\w*\}?|\{[^}/]*\}?|\}|%.|\pC`)

func (c Config) checkDirs() error {
	output := fill(c.Output, "/", "1", "name", "1")
	if unfilled := placeholder.FindString(output); unfilled != "" {
		return fmt.Errorf("output has %+q; use {workdir}, {job}, {user} or {uid}", unfilled)
	}
	if !strings.Contains(c.Output, "{job}") || !filepath.IsAbs(output) {
		return fmt.Errorf("cannot use output %q; start it with / or {workdir}, and put {job} in it", c.Output)
	}
	for _, setting := range [][2]string{{"store", c.Store}, {"textfile_dir", c.TextfileDir}, {"hook_dir", c.HookDir}} {
		name, dir := setting[0], setting[1]
		if unfilled := placeholder.FindString(dir); unfilled != "" {
			return fmt.Errorf("%s has %+q, which nothing fills in; name one directory for all jobs", name, unfilled)
		}
		if dir != "" && !filepath.IsAbs(dir) {
			return fmt.Errorf("%s must start with /; give the whole path", name)
		}
	}
	return nil
}

func (c Config) checkValues() error {
	switch {
	case preload.CheckPath(c.HookDir) != nil:
		return errors.New("hook_dir has a colon, a space or a shell's symbol, which LD_PRELOAD cannot hold; rename it")
	case !slices.Contains([]string{"off", "auto"}, c.Capture) || c.Capture == "auto" && c.HookDir == "":
		return fmt.Errorf(`cannot use capture %q; give "off" or, with a hook_dir, "auto"`, c.Capture)
	case c.StoreRetention != "" && c.Store == "":
		return errors.New("store_retention does nothing without a store; set store, or remove store_retention")
	case c.MemoryLimit.Bytes < leastMemory:
		return errors.New(`memory_limit is too small to record anything; give "32MiB" or more`)
	}
	return nil
}

func readBounded(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is over %d MiB", path, maxBytes>>20)
	}
	return text, err
}

func fill(pattern, workDir, job, user, uid string) string {
	return strings.NewReplacer("{workdir}", workDir, "{job}", job, "{user}", user, "{uid}", uid).Replace(pattern)
}

// String gives every setting, as a file would, but for the exporter's password.
func (c Config) String() string {
	// The address may have no scheme, which is what tells a password from other text.
	c.DCGMExporter = strings.TrimPrefix(redact.Text("://"+c.DCGMExporter), "://")
	text, _ := toml.Marshal(c)
	return string(text)
}

// MarshalText is exact, so that what String gives reads back the same.
func (s Size) MarshalText() ([]byte, error) {
	text := strings.ReplaceAll(humanize.IBytes(uint64(s.Bytes)), " ", "")
	if n, _ := humanize.ParseBytes(text); int64(n) == s.Bytes {
		return []byte(text), nil
	}
	return fmt.Appendf(nil, "%dB", s.Bytes), nil
}
