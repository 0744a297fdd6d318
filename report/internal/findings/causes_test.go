package findings

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/report/internal/ledger"
)

func TestAdviceNamesOnlyWhatItNeeds(t *testing.T) {
	t.Parallel()
	const anyLoader = ledger.DataLoader | ledger.UnpinnedLoader | ledger.Workers
	const anyPyTorch = ledger.PyTorch | ledger.Eager | ledger.DDP | anyLoader
	needs := map[string]ledger.Features{
		`num_workers|persistent_workers|pin_memory|the DataLoader`:        anyLoader,
		`loader's workers|loader workers`:                                 ledger.Workers,
		`torch\.|TORCH_|DataLoader|async_op|non_blocking|fused=|\.item\(`: anyPyTorch,
		`torch\.compile`: ledger.Eager, `no_sync`: ledger.DDP, `JAX_`: ledger.JAX, `--cpus-per-task`: ledger.Slurm,
		`flame graph`: ledger.Stacks,
	}
	for id, row := range causes {
		for _, a := range row.advice {
			for words, anyOf := range needs {
				if named := regexp.MustCompile(words).FindString(a.text); named != "" && a.needs&anyOf == 0 {
					t.Errorf("%s may name %q to a job that lacks it: %s", id, named, a.text)
				}
			}
		}
		if last := row.advice[len(row.advice)-1]; last.reason != "" || last.needs != 0 {
			t.Errorf("%s has no advice for some jobs", id)
		}
	}
}

func TestEveryCauseThatAProducerGivesHasARowAndIsInTheManual(t *testing.T) {
	t.Parallel()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	files, _ := os.ReadDir("../ledger")
	given, manual := map[string]bool{}, read("../../../docs/findings.md")
	for _, file := range files {
		for _, match := range regexp.MustCompile(`Cause(?::|(?:, [\w., ]+)? =) "(\w+)"`).FindAllStringSubmatch(read("../ledger/"+file.Name()), -1) {
			if given[match[1]] = true; causes[match[1]].name == "" {
				t.Errorf("%s gives %s, which has no row", file.Name(), match[1])
			}
		}
	}
	for id := range causes {
		if !given[id] || !strings.Contains(manual, "`"+id+"`") {
			t.Errorf("%s has a row, and no producer or no line in docs/findings.md", id)
		}
	}
}
