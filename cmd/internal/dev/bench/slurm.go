package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// timedHook runs a hook as it is shipped, and notes how many milliseconds that took.
const timedHook = `#!/bin/bash
start=${EPOCHREALTIME/.}
GPUPROF='%s' '%s' --config "${0%%/*}/slurm.toml" --log "${0%%/*}/log"
echo $(((${EPOCHREALTIME/.} - start) / 1000)) >>"$0.ms"
`

// slurmHooks times what Slurm waits for before and after each job, on a private cluster of two nodes.
func (b *bench) slurmHooks() {
	checkout, dir := must(os.Getwd()), b.path("slurm")
	cluster := func(args ...string) error {
		// The cluster must come down after an interrupt too.
		script := filepath.Join(checkout, "cmd/internal/dev/cluster/slurm.sh")
		cmd := exec.Command(script, args...)
		cmd.Env = append(os.Environ(), "DIR="+dir, "SHARED="+b.path("workloads"))
		_, err := outputOf(cmd)
		return err
	}
	targetMS := map[string]float64{"prolog": 500, "epilog": 2000}
	files := map[string]string{"slurm.toml": "", "task-prolog": "#!/bin/sh\n"}
	for hook := range targetMS {
		files[hook] = fmt.Sprintf(timedHook, b.gpuprof, filepath.Join(checkout, "slurm", hook+".sh"))
	}
	// The cluster's user must reach its home.
	check(errors.Join(os.Chmod(b.dir, 0o755), os.Mkdir(dir, 0o755)))
	for name, text := range files {
		check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	jobs := fmt.Sprintf(`for _ in $(seq %d); do
		srun -N2 sleep 1
		while [ -n "$(squeue -h)" ]; do sleep 0.5; done
	done`, max(int(15*b.scale), 3))
	err := cluster("up")
	if err == nil {
		err = cluster("on", "ctl", "4242", "sh", "-ec", jobs)
	}
	check(errors.Join(err, cluster("down")))

	b.page.heading("Slurm's hooks")
	b.page.table("Hook", "Runs", "Median", "Most", "Limit", "Always within it")
	for _, hook := range []string{"prolog", "epilog"} {
		var times []float64
		for word := range strings.FieldsSeq(string(must(os.ReadFile(filepath.Join(dir, hook+".ms"))))) {
			times = append(times, must(strconv.ParseFloat(word, 64)))
		}
		ms := func(value float64) string { return fmt.Sprintf("%.0f ms", value) }
		most, limit := slices.Max(times), targetMS[hook]
		b.page.row(hook, len(times), ms(medianOf(times)), ms(most), ms(limit), metIf(most <= limit))
	}
}
