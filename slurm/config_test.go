package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func read(t *testing.T, text string) (Config, error) {
	path := filepath.Join(t.TempDir(), "slurm.toml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return ReadConfig(path, true)
}

func TestTheShippedFileHasTheDefaults(t *testing.T) {
	shipped, err := ReadConfig("slurm.toml", true)
	defaults, _ := ReadConfig("absent.toml", false)
	again, _ := read(t, "\ufeff"+strings.ReplaceAll(defaults.String(), "\n", "\r\n"))
	if err != nil || shipped.String() != defaults.String() || again.String() != defaults.String() {
		t.Errorf("%v: shipped\n%v\ndefaults\n%v\nread back\n%v", err, shipped, defaults, again)
	}
	if _, err := ReadConfig("absent.toml", true); err == nil {
		t.Error("a file that was named need not exist")
	}
}

func TestAFileInUTF16(t *testing.T) {
	text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("opt_in = true\r\n")
	if config, err := read(t, text); err != nil || !config.OptIn {
		t.Errorf("%v: %v", err, config)
	}
}

func TestABadFileGetsOneLineWithARemedy(t *testing.T) {
	for text, phrase := range map[string]string{
		"\nbudgit = '1%'":             ":2: there is no setting budgit",
		"budget = 1%":                 ":1: ",
		"opt_in = 'yes'":              ":1: ",
		"partitions = 'gpu'":          ":1: ",
		"max_size = 500":              "with its unit",
		"max_size = '1,5GiB'":         "with its unit",
		"memory_limit = '1MiB'":       "too small",
		"output = '/scratch/%j'":      "output has %j",
		"output = '/scratch/{jobid}'": "output has {jobid}",
		"output = '/scratch/all'":     "put {job} in it",
		"output = '{user}/{job}'":     "start it with /",
		"o\x00p\x00":                  "UTF-8",
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), phrase) || !strings.Contains(err.Error(), "; ") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func jobWith(t *testing.T, variables map[string]string) Job {
	job, err := JobOf(func(name string) string {
		if value, set := variables[name]; set {
			return value
		}
		return map[string]string{"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "1000", "SLURM_JOB_GID": "100", "SLURM_JOB_PARTITION": "gpu"}[name]
	})
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestWhichJobsAreWanted(t *testing.T) {
	for _, c := range []struct {
		settings, comment string
		want              bool
	}{
		{"", "", true},
		{"", "x; NoGpuprof", false},
		{"opt_in = true", "", false},
		{"opt_in = true", "my-gpuprof-test", false},
		{"opt_in = true", "run 3, gpuprof", true},
		{"partitions = ['cpu']", "gpuprof", false},
		{"partitions = ['cpu', 'gpu']", "", true},
	} {
		config, err := read(t, c.settings)
		if got := config.Wants(jobWith(t, map[string]string{"SLURM_JOB_COMMENT": c.comment})); err != nil || got != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestAJobsOwnWordsAreNoPlaceholdersOrPatterns(t *testing.T) {
	config, _ := read(t, "")
	job := jobWith(t, map[string]string{"SLURM_JOB_WORK_DIR": "/w/{uid}", "SLURMD_NODENAME": "*", "SLURM_JOB_SLUID": "s5K1"})
	if got := config.Dir(job); got != "/w/{uid}/gpuprof-7" {
		t.Error(got)
	}
	if got := job.Cgroups(); strings.Contains(strings.ReplaceAll(strings.Join(got, ""), "/*.slice", ""), "*") ||
		!slices.Contains(got, "/sys/fs/cgroup/*.slice/slurmstepd.scope/s5K1") {
		t.Error(got)
	}
}
