//go:build linux && cgo

package keeper

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/slurm"
	"github.com/gpuprof/gpuprof/tracer"
	"github.com/gpuprof/gpuprof/wrap/job"
)

// Numbering says what a prolog's numbers for cards may mean. Slurm counts a node's GPUs from 0: as gres.conf lists
// them, by their device files if its plug-in nvidia found them, or in NVML's order if nvml did.
// conf is slurm.conf, and plugin the one that slurmd has loaded, if that is known.
func Numbering(conf slurm.Conf, node, plugin string) *tracer.GPUNumbering {
	files, detection := readGres(conf.Beside("gres.conf"), node)
	n := &tracer.GPUNumbering{}
	for _, kind := range gpusOf(conf, node) {
		// Slurm takes each type's files in turn, and no more than slurm.conf has of it.
		own := slices.DeleteFunc(slices.Clone(files), func(f deviceFile) bool {
			return kind.name != "" && !strings.EqualFold(f.kind, kind.name)
		})
		n.Listed, n.Count = append(n.Listed, minorsOf(own[:min(len(own), kind.count)])...), n.Count+kind.count
	}
	if n.Count == 0 {
		n.Listed = minorsOf(files)
	}
	switch isListed := len(files) > 0; {
	case plugin == "nvml":
		n.ByNVML = true
	case plugin == "nvidia":
		n.ByMinor = true
	// A dynamic node that lists no GPU has full by default. It falls back on nvidia if Slurm was built without NVML.
	case strings.Contains(detection, "full") || detection == "" && !isListed:
		n.ByNVML, n.ByMinor = true, true
	case strings.Contains(detection, "nvml"):
		n.ByNVML, n.ByList = true, isListed
	case strings.Contains(detection, "nvidia"):
		n.ByMinor = true
	default:
		n.ByList = true
	}
	// A job that can see every card takes the numbers for CUDA's, whichever cards Slurm meant.
	constrains := strings.ToLower(conf.Beside("cgroup.conf").Value("constraindevices"))
	isConfined := slices.Contains([]string{"yes", "up", "true", "1"}, constrains)
	n.ByCUDA = conf.IsWhole && len(conf.Lines) > 0 && !isConfined
	return n
}

// deviceFile is a GPU in gres.conf. Its minor is -1 unless it is a whole NVIDIA card.
type deviceFile struct {
	kind  string
	minor int
}

func minorsOf(files []deviceFile) (minors []int) {
	for _, file := range files {
		minors = append(minors, file.minor)
	}
	return minors
}

// readGres gives a node's GPUs, and its AutoDetect in lower case.
func readGres(gres slurm.Conf, node string) (files []deviceFile, detection string) {
	if !gres.IsWhole {
		return nil, ""
	}
	var forAll, forNode string
	for _, line := range gres.Lines {
		if nodes := line["nodename"]; nodes == "" {
			forAll = cmp.Or(line["autodetect"], forAll)
		} else if slices.Contains(expand(nodes), node) {
			forNode = cmp.Or(line["autodetect"], forNode)
		} else {
			continue
		}
		if !strings.EqualFold(line["name"], "gpu") {
			continue
		}
		if line["multiplefiles"] != "" {
			files = append(files, deviceFile{line["type"], -1})
		}
		for _, path := range expand(cmp.Or(line["file"], line["files"])) {
			minor := ptr.Deref(job.Number(strings.TrimPrefix(filepath.Base(path), "nvidia")), -1)
			files = append(files, deviceFile{line["type"], int(minor)})
		}
	}
	return files, strings.ToLower(cmp.Or(forNode, forAll))
}

// gpuKind is one of a node's Gres in slurm.conf, such as gpu:a100:4.
type gpuKind struct {
	name  string
	count int
}

var gpuGres = regexp.MustCompile(`(?i)^gpu(?::([^:]+?))??(?::no_consume)?(?::(\d{1,4}))?$`)

func gpusOf(conf slurm.Conf, node string) (kinds []gpuKind) {
	var byDefault, own string
	for _, line := range conf.Lines {
		if strings.EqualFold(line["nodename"], "default") {
			byDefault = cmp.Or(line["gres"], byDefault)
		} else if slices.Contains(expand(line["nodename"]), node) {
			own = cmp.Or(line["gres"], byDefault)
		}
	}
	for gres := range strings.SplitSeq(own, ",") {
		if match := gpuGres.FindStringSubmatch(gres); match != nil {
			kinds = append(kinds, gpuKind{match[1], int(ptr.Deref(job.Number(match[2]), 1))})
		}
	}
	return kinds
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
			first, last := ptr.Deref(job.Number(from), 0), ptr.Deref(job.Number(cmp.Or(to, from)), -1)
			for n := first; n <= last && made < most; n, made = n+1, made+1 {
				waiting = append(waiting, fmt.Sprintf("%s%0*d%s", parts[1], len(from), n, parts[3]))
			}
		}
	}
	return names
}
