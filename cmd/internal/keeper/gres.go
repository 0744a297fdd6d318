//go:build linux && cgo

package keeper

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
)

const deviceFile = "/dev/nvidia"

// SlurmCards puts a prolog's list of cards as --gpus takes it. Slurm counts the node's device files in gres.conf
// from 0 or, if it has asked NVML, goes by NVML's order.
func SlurmCards(cards string) string {
	gres, _ := os.ReadFile(filepath.Join(filepath.Dir(cmp.Or(os.Getenv("SLURM_CONF"), "/etc/slurm/slurm.conf")), "gres.conf"))
	minors, asksNVML := readGres(string(gres), os.Getenv("SLURMD_NODENAME"))
	entries := strings.Split(cards, ",")
	for i, entry := range entries {
		switch index := count(entry); {
		case index == nil || asksNVML:
		case int(*index) < len(minors):
			entries[i] = fmt.Sprint(deviceFile, minors[*index])
		default:
			entries[i] = deviceFile + entry
		}
	}
	return strings.Join(entries, ",")
}

func readGres(text, node string) (minors []int32, asksNVML bool) {
	var forAll, forNode string
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		values := map[string]string{}
		for word := range strings.FieldsSeq(line) {
			key, value, _ := strings.Cut(word, "=")
			values[strings.ToLower(key)] = strings.Trim(value, `"`)
		}
		if nodes := values["nodename"]; nodes == "" {
			forAll = cmp.Or(values["autodetect"], forAll)
		} else if slices.Contains(expand(nodes), node) {
			forNode = cmp.Or(values["autodetect"], forNode)
		} else {
			continue
		}
		for _, file := range expand(values["file"]) {
			if minor := count(strings.TrimPrefix(filepath.Base(file), "nvidia")); minor != nil && strings.EqualFold(values["name"], "gpu") {
				minors = append(minors, *minor)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(minors))), strings.EqualFold(cmp.Or(forNode, forAll), "nvml")
}

var (
	listItem = regexp.MustCompile(`(?:[^,\[]|\[[^\]]*\])+`)
	bracket  = regexp.MustCompile(`^([^\[]*)\[([^\]]*)\](.*)$`)
)

// expand gives the names in one of Slurm's lists, such as a[01-03,7],b.
func expand(list string) (names []string) {
	const most = 1 << 16
	waiting := listItem.FindAllString(list, -1)
	for made := 0; len(waiting) > 0; waiting = waiting[1:] {
		parts := bracket.FindStringSubmatch(waiting[0])
		if parts == nil {
			names = append(names, waiting[0])
			continue
		}
		for span := range strings.SplitSeq(parts[2], ",") {
			from, to, _ := strings.Cut(span, "-")
			for n := ptr.Deref(count(from), 0); n <= ptr.Deref(count(cmp.Or(to, from)), -1) && made < most; n, made = n+1, made+1 {
				waiting = append(waiting, fmt.Sprintf("%s%0*d%s", parts[1], len(from), n, parts[3]))
			}
		}
	}
	return names
}
