//go:build linux && cgo

package keeper

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/gpuprof/gpuprof/slurm"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

// numberingWith is for node n02. A file with no text is left out.
func numberingWith(t *testing.T, dir, plugin string, files map[string]string) tracer.GPUNumbering {
	for name, text := range files {
		if text == "" {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("SLURM_CONF", filepath.Join(dir, "slurm.conf"))
	return *Numbering(slurm.ReadSlurmConf(), "n02", plugin)
}

func TestWhatSlurmsNumbersMayMean(t *testing.T) {
	type numbering = tracer.GPUNumbering
	const twoFiles = "Name=gpu File=/dev/nvidia[1,4]\n"
	listed, either := []int{1, 4}, numbering{ByNVML: true, ByMinor: true}
	for name, c := range map[string]struct {
		gres, nodes, plugin string
		want                numbering
	}{
		"files":              {gres: "# AutoDetect=nvml\n" + twoFiles, want: numbering{Listed: listed, ByList: true}},
		"full, with NVML":    {gres: "AutoDetect=full", plugin: "nvml", want: numbering{ByNVML: true}},
		"full, without NVML": {gres: "AutoDetect=full", plugin: "nvidia", want: numbering{ByMinor: true}},
		"full, and no word":  {gres: "autodetect = \"Full\"\r\n", want: either},
		"a dynamic node":     {plugin: "nvml", want: numbering{ByNVML: true}},
		"no file":            {want: either},
		"another's nvml":     {gres: "NodeName=n2 AutoDetect=nvml", want: either},
		"its own nvml":       {gres: "NodeName=n[01-09] autodetect=NVML", want: numbering{ByNVML: true}},
		"nvidia":             {gres: "AutoDetect=nvidia", want: numbering{ByMinor: true}},
		"an included file":   {gres: "Include more.conf", want: numbering{ByNVML: true}},
		"one that is lost":   {gres: twoFiles + "Include lost.conf", want: either},
		"nvml, maybe not built": {
			gres: "AutoDetect=nvml\n" + twoFiles, want: numbering{Listed: listed, ByNVML: true, ByList: true},
		},
		"off for this node": {
			gres: "AutoDetect=nvml\nNodeName=a,n[01-3] AutoDetect=off \\\n Name=gpu Files=/dev/nvidia[4,1]",
			want: numbering{Listed: []int{4, 1}, ByList: true},
		},
		"fewer in slurm.conf": {
			gres: twoFiles, nodes: "NodeName=DEFAULT Gres=gpu:1,shard:8\nNodeName=n[01-02]",
			want: numbering{Listed: []int{1}, Count: 1, ByList: true},
		},
		"types in slurm.conf's order": {
			gres:  "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=a100 File=/dev/nvidia[1-2]",
			nodes: "NodeName=n02 Gres=gpu:a100:2,gpu:t4",
			want:  numbering{Listed: []int{1, 2, 0}, Count: 3, ByList: true},
		},
	} {
		got := numberingWith(t, t.TempDir(), c.plugin, map[string]string{
			"gres.conf": c.gres, "slurm.conf": c.nodes,
			"more.conf": "AutoDetect=nvml", "cgroup.conf": "ConstrainDevices=yes",
		})
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
	if got := numberingWith(t, t.TempDir(), "", map[string]string{"slurm.conf": "NodeName=n02"}); !got.ByCUDA {
		t.Errorf("a job that is not confined to its cards goes by CUDA's numbers: %+v", got)
	}
}

func FuzzSlurmsFiles(f *testing.F) {
	dir := f.TempDir()
	tracertest.Fuzz(f, 500, func(t *testing.T, text string) {
		n := numberingWith(t, dir, "", map[string]string{"gres.conf": text, "slurm.conf": text})
		if n.Count < 0 || n.Count > 0 && len(n.Listed) > n.Count || !n.ByList && !n.ByMinor && !n.ByNVML {
			t.Errorf("got %+v", n)
		}
	}, "AutoDetect=nvml\nNodeName=n[01-2] Gres=gpu:a:2 \\\nName=gpu Type=a File=/dev/nvidia[0-3,5] # two",
		"Include gres.conf")
}
