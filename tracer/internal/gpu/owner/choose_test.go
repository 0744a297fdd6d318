//go:build linux

package owner

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
)

const (
	three   = "a1 a2 b1"
	mixed   = "a1:small a2 b1"
	withMIG = "a1:split x:part y:part a2"
	visible = "CUDA_VISIBLE_DEVICES="
	granted = "NVIDIA_VISIBLE_DEVICES="
)

var errDead = driver.NewReason("dead", "")

// devicesOf makes cards from words such as "a1", "a1:small", or "a1=0,99" for
// GPU-a1 with pids 0 and 99 on it. A job's pids count from 0.
func devicesOf(words string) (devices []driver.Device) {
	var parent driver.Device
	index, slot := -1, 0
	for word := range strings.FieldsSeq(words) {
		word, pids, _ := strings.Cut(word, "=")
		id, trait, _ := strings.Cut(word, ":")
		if trait != "part" {
			index, slot = index+1, 0
		}
		d := driver.Device{Index: index, Minor: 10 + index, UUID: "GPU-" + id, Name: "H100", Listed: trait != "unlisted", Split: trait == "split"}
		for _, pid := range strings.FieldsFunc(pids, func(r rune) bool { return r == ',' }) {
			n, _ := strconv.Atoi(pid)
			d.PIDs = append(d.PIDs, int32(n))
		}
		switch trait {
		case "small":
			d.Name = "T400"
		case "split":
			parent = d
		case "part":
			d.UUID, d.Instance = "MIG-"+id, &driver.Instance{Parent: parent.UUID, Index: slot, GPUInstance: slot + 1}
			slot++
		case "dead":
			d = driver.Device{Index: index, Minor: -1, Problem: &errDead}
		}
		devices = append(devices, d)
	}
	return devices
}

// jobOf makes a process of each string: its variables, and "cuda" if it has
// loaded libcuda, "contained" if it is in a container, "holds=11" for /dev/nvidia11.
func jobOf(gpus string, inContainer bool, processes ...string) *Job {
	named, _ := ParseList(gpus)
	j := New(named, inContainer)
	for pid, words := range processes {
		j.AddProcess(int32(pid), strings.Fields(words), strings.Contains(words, "contained"))
		if strings.HasPrefix(words, "cuda") {
			j.UsesCUDA(int32(pid))
		}
		var minors []int
		for _, held := range strings.Split(words, "holds=")[1:] {
			minor, _ := strconv.Atoi(held[:2])
			minors = append(minors, minor)
		}
		j.Holds(int32(pid), minors)
	}
	return j
}

func choose(j *Job, lists ...string) (chosen string, doubt error) {
	var devices []driver.Device
	for _, list := range lists {
		j.Observe(devicesOf(list))
		devices, doubt = j.Choose()
	}
	var ids []string
	for _, d := range devices {
		ids = append(ids, d.UUID[len("GPU-"):])
	}
	return strings.Join(ids, " "), doubt
}

func TestChoose(t *testing.T) {
	for _, test := range []struct {
		name, cards string
		processes   []string
		want        string
		doubt       error
	}{
		{"indices", three, []string{visible + "2,0"}, "a1 b1", nil},
		{"prefix", three, []string{visible + "GPU-b"}, "b1", nil},
		{"ambiguous prefix", three, []string{visible + "GPU-a,2"}, "", errNoneNamed},
		{"empty", "a1", []string{"cuda " + visible}, "", errNoneNamed},
		{"negative index ends the list", three, []string{visible + "0,-1,2"}, "a1", nil},
		{"absent index ends the list", three, []string{visible + "1,3,2"}, "a2", nil},
		{"word ends the list", three, []string{visible + "NoDevFiles,1"}, "", errNoneNamed},
		{"repeated index", three, []string{visible + "1,1"}, "a2", nil},
		{"first definition wins", three, []string{visible + "1 " + visible + "2"}, "a2", nil},

		{"mixed models", mixed, []string{visible + "0"}, "", errCardOrder},
		{"mixed models in bus order", mixed, []string{visible + "0 CUDA_DEVICE_ORDER=PCI_BUS_ID"}, "a1", nil},
		{"mixed models by UUID", mixed, []string{visible + "GPU-b1"}, "b1", nil},
		{"mixed models, one by UUID", mixed, []string{visible + "0,GPU-b1"}, "b1", errCardOrder},
		{"mixed models, all of them", mixed, []string{visible + "0,1,2"}, three, nil},
		{"mixed models and a process list", "a1:small a2=0", []string{visible + "0"}, "a2", nil},
		{"a dead card shifts indices", "a1:dead a2 b1", []string{visible + "1"}, "", errCardOrder},
		{"a split card shifts indices", withMIG, []string{visible + "1"}, "", errCardOrder},

		{"MIG instance", withMIG, []string{visible + "MIG-y"}, "y", nil},
		{"MIG instance, old form", withMIG, []string{visible + "MIG-GPU-a1/2/0"}, "y", nil},
		{"MIG instance of no card", "a1", []string{"cuda " + visible + "MIG-x"}, "", errNoneNamed},
		{"MIG parent", withMIG, []string{visible + "GPU-a1"}, "", errWhichInstance},
		{"MIG parent and a process list", "a1:split x:part y:part=0", []string{visible + "0"}, "y", nil},
		{"MIG parent with one instance", "a1:split x:part", []string{visible + "0"}, "x", nil},
		{"only instance", "a1:split x:part", []string{"cuda"}, "x", nil},
		{"MIG with no instance", "a1:split", []string{"cuda"}, "", errNoCards},

		{"process list and names add up", "a1=0 a2 b1", []string{visible + "2"}, "a1 b1", nil},
		{"a named card that only another job uses", "a1=0 a2=99 b1", []string{visible + "0,1,2"}, "a1 b1", nil},
		{"a named card that the job has yet to share", "a1=99 a2", []string{visible + "0"}, "a1", nil},
		{"a launcher's idle card", three, []string{visible + "0,1,2", visible + "0", visible + "2"}, three, nil},
		{"a launcher's card that another job uses", "a1 a2=99 b1", []string{visible + "0,1,2", visible + "0", visible + "2"}, "a1 b1", nil},
		{"a launcher's card of which nothing is known", "a1 a2:unlisted", []string{"cuda " + visible + "0,1", "cuda " + visible + "0"}, "a1", nil},
		{"a helper does not narrow a trainer", "a1=99 a2", []string{"cuda " + visible + "0,1", visible + "1"}, "a1 a2", nil},
		{"an empty list narrows nothing", "a1=99 a2", []string{visible + "0,1", visible}, "a1 a2", nil},
		{"unrelated lists add up", three, []string{visible + "0,1", visible + "2"}, three, nil},

		{"no cards", "", []string{"cuda " + visible + "0"}, "", errNoCards},
		{"only card", "a1", []string{"cuda"}, "a1", nil},
		{"only card, no CUDA", "a1", []string{""}, "", errNoneUsed},
		{"only card, hidden from the CUDA process", "a1", []string{"", "cuda " + visible}, "", errNoneNamed},
		{"only card that answers", "a1:dead a2", []string{"cuda"}, "", errDead},
		{"several cards", three, []string{"cuda"}, "", errWhichCard},
		{"one open device", three, []string{"cuda holds=11"}, "a2", nil},
		{"several open devices", three, []string{"cuda holds=10 holds=11"}, "", errWhichCard},

		{"inside a container, by UUID", "a1 a2", []string{granted + "GPU-a1,GPU-a2"}, "a1 a2", nil},
		{"inside a container, by the host's indices", "a1 a2", []string{granted + "4,5"}, "a1 a2", nil},
		{"inside a container, by the host's MIG indices", "a1:split x:part", []string{granted + "3:2"}, "x", nil},
		{"outside a container", three, []string{granted + "2,1"}, "a2 b1", nil},
		{"outside a container, by UUID", three, []string{granted + "GPU-b1"}, "b1", nil},
		{"outside a container, by CDI name", three, []string{granted + "nvidia.com/gpu=1,nvidia.com/gpu=GPU-b1"}, "a2 b1", nil},
		{"outside a container, by MIG index", withMIG, []string{granted + "0:1"}, "y", nil},
		{"outside a container, by MIG UUID", withMIG, []string{granted + "MIG-x"}, "x", nil},
		{"indices count within a container's cards", three, []string{"contained " + granted + "2,1 " + visible + "1"}, "b1", nil},
		{"but not where no container was made", three, []string{granted + "2,1 " + visible + "1"}, "a2", nil},
		{"granted another node's card", "a1", []string{granted + "GPU-z"}, "", errNoneUsed},
		{"granted all", "a1 a2", []string{"cuda " + granted + "all"}, "", errWhichCard},
		{"granted all, and using one", "a1 a2=0", []string{"cuda " + granted + "all"}, "a2", nil},
		{"granted none", "a1", []string{granted + "none", granted + "void", granted}, "", errNoneUsed},
		{"granted by mounts", "a1", []string{"cuda " + granted + "/var/run/nvidia-container-devices"}, "a1", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			j := jobOf("", false, test.processes...)
			got, doubt := choose(j, test.cards)
			if got != test.want || doubt != test.doubt {
				t.Errorf("chose %q (%v), want %q (%v)", got, doubt, test.want, test.doubt)
			}
			for pid := range test.processes {
				j.RemoveProcess(int32(pid))
			}
			if after, _ := choose(j, test.cards); after != got {
				t.Errorf("chose %q once the job had ended", after)
			}
		})
	}
}

func TestNamedCardsOverrideTheRest(t *testing.T) {
	for gpus, want := range map[string]string{
		"1": "a2", " GPU-a2 , 0:1": "y a2", "0": "x y", "all": "x y a2", "MIG-GPU-a1/1/0": "x", "1,7": "a2 doubt", "GPU-a": " doubt",
	} {
		got, doubt := choose(jobOf(gpus, false, "cuda "+visible+"MIG-x"), "a1:split x:part=0 y:part a2=99")
		if doubt != nil {
			got += " doubt"
		}
		if got != want {
			t.Errorf("--gpus %q chose %q (%v), want %q", gpus, got, doubt, want)
		}
	}
	for _, gpus := range []string{"0,", "0 1", "-1", "all,0", "gpu0", "0-3", "GPU-"} {
		if _, err := ParseList(gpus); err == nil {
			t.Errorf("--gpus %q was accepted", gpus)
		}
	}
}

func TestHostPIDsInAContainer(t *testing.T) {
	for name, test := range map[string]struct {
		lists []string
		want  string
	}{
		"a process arrives":           {[]string{"a1=70 a2 b1", "a1=70 a2=80 b1"}, "a2"},
		"and leaves":                  {[]string{"a1 a2", "a1 a2=80", "a1 a2"}, "a2"},
		"more arrive than it has":     {[]string{"a1 a2", "a1=70 a2=80"}, ""},
		"its own pid shows after all": {[]string{"a1 a2", "a1=70 a2", "a1=70 a2=0"}, "a2"},
	} {
		if got, _ := choose(jobOf("", true, "cuda "+granted+"all"), test.lists...); got != test.want {
			t.Errorf("%s: chose %q, want %q", name, got, test.want)
		}
	}
}

func TestSharing(t *testing.T) {
	for name, test := range map[string]struct {
		inContainer bool
		lists       []string
		want        string
	}{
		"alone":                        {false, []string{"a1=0", "a1=0"}, "false []"},
		"shared":                       {false, []string{"a1=0,99", "a1=99,0", "a1=0"}, "true [99]"},
		"a pid seen once":              {false, []string{"a1=0", "a1=0,99", "a1=0"}, "false []"},
		"no lists":                     {false, []string{"a1:unlisted"}, "unknown []"},
		"a host pid that may be ours":  {true, []string{"a1=80", "a1=80"}, "unknown []"},
		"more host pids than we have":  {true, []string{"a1=80,81", "a1=80,81"}, "true []"},
		"a container with its own ids": {true, []string{"a1=0,81", "a1=0,81"}, "true [81]"},
	} {
		j := jobOf("", test.inContainer, "cuda "+visible+"0")
		_, _ = choose(j, test.lists...)
		g, shared := j.Describe()[0], "unknown"
		if g.Shared != nil {
			shared = strconv.FormatBool(*g.Shared)
		}
		if got := fmt.Sprint(shared, " ", g.OtherPIDs); got != test.want {
			t.Errorf("%s: shared is %s, want %s", name, got, test.want)
		}
	}
}

func TestRanksMapToCards(t *testing.T) {
	for name, test := range map[string]struct {
		cards     string
		processes []string
		want      string
	}{
		"by process list": {"a1=1 a2=0", []string{"cuda RANK=4 " + visible + "0,1", "cuda RANK=5 " + visible + "0,1"}, "[5][1] [4][0] "},
		"by environment":  {"a1 a2", []string{"cuda RANK=4 " + visible + "1", "RANK=5 " + visible + "0"}, "[5][] [4][0] "},
		"not a launcher":  {"a1=1", []string{"cuda SLURM_PROCID=1 " + visible + "0", "cuda RANK=8 " + visible + "0"}, "[8][1] "},
		"not by guessing": {"a1 a2", []string{"cuda RANK=0 LOCAL_RANK=0 " + visible + "0,1"}, "[][] [][] "},
	} {
		j, got := jobOf("", false, test.processes...), ""
		_, _ = choose(j, test.cards)
		for _, g := range j.Describe() {
			got += fmt.Sprintf("%v%v ", g.Ranks, g.PIDs)
		}
		if got != test.want {
			t.Errorf("%s: ranks and pids are %s, want %s", name, got, test.want)
		}
	}
}

func TestACardThatStopsAnsweringStaysTheJobs(t *testing.T) {
	if got, doubt := choose(jobOf("", false, visible+"1"), "a1 a2", "a1 a2:dead"); got != "a2" || doubt != nil {
		t.Errorf("chose %q (%v)", got, doubt)
	}
}
