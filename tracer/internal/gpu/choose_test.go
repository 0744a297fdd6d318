//go:build linux

package gpu

import (
	"strings"
	"testing"
)

// testNode makes cards from words such as "a1" or "a1:mig", which is GPU-a1.
func testNode(words string) *node {
	n := &node{}
	for word := range strings.FieldsSeq(words) {
		id, trait, _ := strings.Cut(word, ":")
		c := &card{uuid: "GPU-" + id, name: "H100", ranJob: trait == "ran"}
		switch trait {
		case "small":
			c.name = "T400"
		case "mig":
			c.unreadable = errMIG
		case "dead":
			c = &card{unreadable: errOldDriver}
		}
		n.cards = append(n.cards, c)
	}
	return n
}

func TestChoose(t *testing.T) {
	const (
		three     = "a1 a2 b1"
		mixed     = "a1:small a2 b1"
		visible   = "CUDA_VISIBLE_DEVICES="
		container = "NVIDIA_VISIBLE_DEVICES="
	)
	for _, test := range []struct {
		name, cards string
		// Each process is its variables, and "cuda" if it has loaded libcuda.
		processes []string
		want      string
		doubt     error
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
		{"mixed models and a process list", "a1:small a2:ran", []string{visible + "0"}, "a2", nil},
		{"a dead card shifts indices", "a1:dead a2 b1", []string{visible + "1"}, "", errCardOrder},
		{"a split card shifts indices", "a1:mig a2", []string{visible + "1"}, "", errCardOrder},

		{"MIG instance", "a1:mig a2", []string{visible + "MIG-x"}, "MIG-x", nil},
		{"MIG instance, old form", "a1:mig", []string{visible + "MIG-GPU-a1/1/0"}, "MIG-GPU-a1/1/0", nil},
		{"MIG instance of no card", "a1", []string{"cuda " + visible + "MIG-x"}, "", errNoneNamed},

		{"process list and names add up", "a1:ran a2 b1", []string{visible + "2"}, "a1 b1", nil},
		{"workers narrow a launcher", three, []string{visible + "0,1,2", visible + "0", visible + "2"}, "a1 b1", nil},
		{"workers narrow a launcher with CUDA", three, []string{"cuda " + visible + "0,1", "cuda " + visible + "1"}, "a2", nil},
		{"a helper does not narrow a trainer", three, []string{"cuda " + visible + "0,1", visible + "1"}, "a1 a2", nil},
		{"an empty list narrows nothing", three, []string{visible + "0,1", visible}, "a1 a2", nil},
		{"unrelated lists add up", three, []string{visible + "0,1", visible + "2"}, three, nil},

		{"no cards", "", []string{"cuda " + visible + "0"}, "", errNoCards},
		{"only card", "a1", []string{"cuda"}, "a1", nil},
		{"only card, no CUDA", "a1", []string{""}, "", errNoneUsed},
		{"only card, hidden from the CUDA process", "a1", []string{"", "cuda " + visible}, "", errNoneNamed},
		{"only card that answers", "a1:dead a2", []string{"cuda"}, "", errOldDriver},
		{"several cards", three, []string{"cuda"}, "", errWhichCard},
		{"container by UUID", "a1 a2", []string{"cuda " + container + "GPU-a1,GPU-a2"}, "a1 a2", nil},
		{"container by host index", "a1 a2", []string{"cuda " + container + "4,5"}, "a1 a2", nil},
		{"container without CUDA", "a1 a2", []string{container + "4,5"}, "", errNoneUsed},
		{"container given all", "a1 a2", []string{"cuda " + container + "all"}, "", errWhichCard},
		{"container that sees more", three, []string{"cuda " + container + "0,1"}, "", errWhichCard},
	} {
		t.Run(test.name, func(t *testing.T) {
			var job processes
			for pid, words := range test.processes {
				job.add(int32(pid), strings.Fields(words))
				if strings.HasPrefix(words, "cuda") {
					job.usesCUDA(int32(pid))
				}
				job.remove(int32(pid)) // what it said still counts
			}
			cards, doubt := testNode(test.cards).choose(job.describe().Views)
			var ids []string
			for _, c := range cards {
				ids = append(ids, strings.TrimPrefix(c.uuid, "GPU-"))
			}
			if got := strings.Join(ids, " "); got != test.want || doubt != test.doubt {
				t.Errorf("chose %q (%v), want %q (%v)", got, doubt, test.want, test.doubt)
			}
		})
	}
}
