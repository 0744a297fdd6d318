//go:build linux

package hardware

import (
	"bufio"
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

const cpuDir = "sys/devices/system/cpu"

// armCores names cores by implementer and part, which is all that Linux gives on Arm.
var armCores = map[string]string{
	"0x41 0xd0c": "Neoverse N1", "0x41 0xd49": "Neoverse N2", "0x41 0xd8e": "Neoverse N3",
	"0x41 0xd40": "Neoverse V1", "0x41 0xd4f": "Neoverse V2", "0x41 0xd84": "Neoverse V3",
	"0x41 0xd42": "Cortex-A78AE", "0x41 0xd85": "Cortex-X925", "0x41 0xd87": "Cortex-A725",
}

// processors fills in only the fields about CPUs.
func (t tree) processors() trace.Hardware {
	online := numbers(t.text(cpuDir, "online"))
	return trace.Hardware{
		CPUModel: lo.EmptyableToPtr(t.cpuModel()), OnlineCPUs: lo.EmptyableToPtr(len(online)),
		Cores: t.groups(online, "thread_siblings_list"), Sockets: t.groups(online, "core_siblings_list"),
		// A Grace node has dozens more, which hold only a GPU's memory or nothing.
		NUMANodes: lo.EmptyableToPtr(len(numbers(t.text("sys/devices/system/node/has_cpu")))),
	}
}

// cpuModel stops at the first name, as the kernel is slow to describe hundreds of x86 CPUs.
func (t tree) cpuModel() string {
	file, err := os.Open(t.path("proc/cpuinfo"))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	var implementer string
	var kinds []string
	for lines := bufio.NewScanner(file); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), ":")
		switch value = strings.Join(strings.Fields(value), " "); strings.TrimSpace(key) {
		case "model name":
			return value
		case "CPU implementer":
			implementer = value
		case "CPU part":
			unnamed := "Arm implementer " + implementer + " part " + value
			kinds = append(kinds, cmp.Or(armCores[implementer+" "+value], unnamed))
		}
	}
	return strings.Join(lo.Uniq(kinds), " + ")
}

// groups counts the sets into which a topology file divides the CPUs, reading one file for each.
func (t tree) groups(cpus []int, file string) *int {
	count, grouped := 0, map[int]bool{}
	for _, cpu := range cpus {
		if grouped[cpu] {
			continue
		}
		siblings := numbers(t.text(cpuDir, "cpu"+strconv.Itoa(cpu), "topology", file))
		if len(siblings) == 0 {
			return nil
		}
		for _, sibling := range siblings {
			grouped[sibling] = true
		}
		count++
	}
	return lo.EmptyableToPtr(count)
}

// numbers expands a list such as 0-3,8.
func numbers(list string) (all []int) {
	for span := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, err1 := strconv.ParseUint(from, 10, 16)
		last, err2 := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		if err1 != nil || err2 != nil {
			return nil
		}
		all = append(all, lo.RangeWithSteps(int(first), int(last)+1, 1)...)
	}
	return all
}
