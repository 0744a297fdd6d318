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
		"\nbudgit = '1%'":                             ":2: there is no setting budgit",
		"budget = 1%":                                 ":1: ",
		"opt_in = 'yes'":                              ":1: ",
		"partitions = 'gpu'":                          ":1: ",
		"max_size = 500":                              "with its unit",
		"max_size = '1,5GiB'":                         "with its unit",
		"memory_limit = '1MiB'":                       "too small",
		"output = '/scratch/%j'":                      `output has "%j"`,
		"output = '/scratch/{jobid}'":                 `output has "{jobid}"`,
		"output = '/scratch/all'":                     "put {job} in it",
		"output = '{user}/{job}'":                     "start it with /",
		"output = '/s/$USER/{job}'":                   `output has "$USER"`,
		"output = '/s/{user/{job}'":                   `output has "{user"`,
		"store = '/s/{user}'":                         `store has "{user}"`,
		"textfile_dir = 'metrics'":                    "textfile_dir must start with /",
		"hook_dir = '/var/my tmp'":                    "a colon, a space",
		"hook_dir = '/tmp:/var/tmp'":                  "a colon, a space",
		"store_retention = '1y'":                      "without a store",
		"partitions = ['gpu*']":                       `"gpu*" is not`,
		"partitions = [' ']":                          "no job would be",
		"skip_partitions = ['s[1-2]']":                "no pattern",
		"skip_partitions = ['s\u200b']":               `"s\u200b" is not`,
		"OPT_IN = true\nopt_in = false":               "the same setting",
		"partitions = ['a']\nskip_partitions = ['A']": "no job would be",
		"o\x00p\x00":                                  "UTF-8",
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
		{"partitions = ['gpu,debug']", "", true},
		{"partitions = ['GPU ']", "", true},
		{"skip_partitions = ['debug, gpu']", "gpuprof", false},
		{"skip_partitions = ['debug gpu']", "", false},
		{"skip_partitions = ['\u00a0Gpu']", "", false},
		{"skip_partitions = ['gpu2', '']", "", true},
		{"", "private (nogpuprof).\nrun 3", false},
	} {
		config, err := read(t, c.settings)
		if got := config.Wants(jobWith(t, map[string]string{"SLURM_JOB_COMMENT": c.comment})); err != nil || got != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestAJobThatMayBeInASkippedPartitionIsSkipped(t *testing.T) {
	config, _ := read(t, "skip_partitions = ['secure']")
	for _, partition := range []string{"", "gpu,secure"} {
		if config.Wants(jobWith(t, map[string]string{"SLURM_JOB_PARTITION": partition})) {
			t.Errorf("a job in %q is recorded", partition)
		}
	}
}

func TestSpaceAndCaseChangeNoSetting(t *testing.T) {
	typed, err := read(t, "store = '/s '\noutput = ' /o/{job} '\ncapture = 'Auto'\npartitions = ['a, b,']")
	clean, _ := read(t, "store = '/s'\noutput = '/o/{job}'\ncapture = 'auto'\npartitions = ['a', 'b']")
	if err != nil || typed.String() != clean.String() {
		t.Errorf("%v:\n%v", err, typed)
	}
}

func TestABrokenLinkIsNotTakenForNoSettings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "slurm.toml")
	if err := os.Symlink("unmounted/slurm.toml", path); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadConfig(path, false); err == nil {
		t.Error("it gave the defaults, which record every partition")
	}
}

func TestAPartitionThatSlurmLacksIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SLURM_CONF", filepath.Join(dir, "slurm.conf"))
	typo, _ := read(t, "partitions = ['GPU']\nskip_partitions = ['secure', 'secrue']")
	for _, step := range []struct{ file, text, want string }{
		{"slurm.conf", "ClusterName=Lab\nPartitionName=gpu\n#PartitionName=secrue\nInclude %c.conf\n", ""},
		{"lab.conf", "partitionname = \\\n \"secure\" Nodes=ALL", `no partition "secrue"`},
		{"lab.conf", "PartitionName=secure\nPartitionName=secrue", ""},
	} {
		if err := os.WriteFile(filepath.Join(dir, step.file), []byte(step.text), 0o644); err != nil {
			t.Fatal(err)
		}
		err := typo.CheckPartitions(ReadSlurmConf())
		if (err == nil) != (step.want == "") || err != nil && !strings.Contains(err.Error(), step.want) {
			t.Errorf("with %q in %s: %v", step.text, step.file, err)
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
