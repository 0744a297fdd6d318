package sections

import (
	"strings"
	"testing"
)

func TestAShortenedCommandKeepsItsScript(t *testing.T) {
	t.Parallel()
	const flags = " --nnodes 2 --nproc-per-node 8 --rdzv-endpoint node1:29500 "
	for command, want := range map[string]string{
		"python train.py --lr 3":                                    "python train.py --lr 3",
		"/opt/conda/envs/research/bin/python -u train.py --lr 3":    "python -u train.py --lr 3",
		"torchrun" + flags + "train.py --lr 3":                      "torchrun ... train.py --lr 3",
		"torchrun" + flags + "-m lab.train --lr 3":                  "torchrun ... -m lab.train --lr 3",
		"python -m torch.distributed.run" + flags + "train.py":      "python ... train.py",
		"accelerate launch --config_file=a.py" + flags + "fit.py":   "accelerate ... fit.py",
		"numactl -m 0 torchrun" + flags + "train.py":                "numactl ... train.py",
		"srun" + flags + "bash run.sh":                              "srun ... run.sh",
		"python /scratch/somebody/projects/llm/src/train.py --lr 3": "python .../train.py --lr 3",
		"torchrun" + flags + "train.py" + flags:                     "torchrun ... train.py --nnodes 2 --np...",
		"./train" + flags:                                           "./train --nnodes 2 --nproc-per-node 8...",
	} {
		if got := Shortened(strings.Fields(command), 40); got != want {
			t.Errorf("%s became %s, want %s", command, got, want)
		}
	}
	if got := Shortened([]string{"bash", "-c", "torchrun" + flags + "train.py --lr 1"}, 40); got != "bash -c '... train.py --lr 1'" {
		t.Errorf("a shell's command became %s", got)
	}
}
