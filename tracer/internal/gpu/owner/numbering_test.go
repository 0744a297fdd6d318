//go:build linux

package owner

import (
	"strings"
	"testing"
)

// The cards' device files are in the reverse of NVML's order.
func TestNoCardThatMayBeANeighboursIsTaken(t *testing.T) {
	listed, either := Numbering{Listed: []int{0, 1, 2}, ByList: true}, Numbering{ByNVML: true, ByMinor: true}
	for name, test := range map[string]struct {
		numbering                  Numbering
		gpus, cards, process, want string
		doubt                      error
	}{
		"by gres.conf":              {listed, "0,1", three, "", "a2 b1", nil},
		"one of them is idle":       {listed, "0,1", "a1 a2 b1=0", "cuda", "a2 b1", nil},
		"the job uses another":      {listed, "0,1", "a1=0 a2 b1=99", "cuda", "a1", errNumbering},
		"by the file that it holds": {listed, "2", "a1:unlisted a2:unlisted b1:unlisted", "cuda holds=00", "b1", nil},
		"by NVML":                   {Numbering{ByNVML: true}, "0", three, "", "a1", nil},
		"by device file":            {Numbering{ByMinor: true}, "0", three, "", "b1", nil},
		"either, and no evidence":   {either, "0", "a1 a2 b1=99", "", "", errNumbering},
		"either, where they agree":  {either, "0,1", three, "", "a2", errNumbering},
		"either, until one is used": {either, "0,1", "a1=0 a2 b1=99", "cuda", "a1 a2", nil},
		"by UUID":                   {either, "GPU-b1", three, "", "b1", nil},
		"NVML's order of some":      {Numbering{Listed: []int{0, 1}, ByNVML: true}, "0", three, "", "a2", nil},
		"fewer than the node has":   {Numbering{Count: 2, ByNVML: true}, "0", three, "", "a2", nil},
		"fewer, of several models":  {Numbering{Count: 2, ByNVML: true}, "0", mixed, "", "", errNumbering},
		"after MIG instances":       {Numbering{Count: 3, ByNVML: true}, "2", withMIG, "", "a2", nil},
		"not confined":              {Numbering{ByMinor: true, ByCUDA: true}, "0", three, "", "", errNumbering},
	} {
		j, devices := jobOf(test.gpus, false, test.process), devicesOf(test.cards)
		for i := range devices {
			devices[i].Minor = 2 - devices[i].Index
		}
		j.Numbering = &test.numbering
		j.Observe(devices)
		chosen, doubt := j.Choose()
		var got []string
		for _, d := range chosen {
			got = append(got, strings.TrimPrefix(d.UUID, "GPU-"))
		}
		if strings.Join(got, " ") != test.want || doubt != test.doubt {
			t.Errorf("%s: chose %q (%v), want %q", name, got, doubt, test.want)
		}
	}
}
