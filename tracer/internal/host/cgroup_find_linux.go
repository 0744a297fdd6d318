package host

import (
	"path"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// cgroupLevel is one cgroup: its name as in /proc/PID/cgroup, and its directory.
type cgroupLevel struct {
	name, dir string
	v1        bool
}

// lineage lists a process's cgroup for a controller, and then its ancestors as
// far as they are mounted here. Version 1 wins, since a controller that it has
// is missing from version 2.
func lineage(controller string, groups []procfs.Cgroup, mounts []*procfs.MountInfo) []cgroupLevel {
	i := slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return slices.Contains(g.Controllers, controller) })
	v1 := i >= 0
	if !v1 {
		i = slices.IndexFunc(groups, func(g procfs.Cgroup) bool { return g.HierarchyID == 0 })
	}
	// A cgroup outside this cgroup namespace shows as "/../name".
	if i < 0 || groups[i].Path != path.Clean("/"+groups[i].Path) {
		return nil
	}
	var longest []cgroupLevel
	for _, mount := range mounts {
		_, hasController := mount.SuperOptions[controller]
		if v1 && mount.FSType == "cgroup" && hasController || !v1 && mount.FSType == "cgroup2" {
			if levels := within(mount, groups[i].Path, v1); len(levels) >= len(longest) {
				longest = levels
			}
		}
	}
	return longest
}

// within lists name and its ancestors in a mount, which in a container may be of a part of the tree.
func within(mount *procfs.MountInfo, name string, v1 bool) (levels []cgroupLevel) {
	root := strings.TrimSuffix(mount.Root, "/")
	for strings.HasPrefix(name+"/", root+"/") {
		levels = append(levels, cgroupLevel{name, path.Join(mount.MountPoint, name[len(root):]), v1})
		if name == "/" {
			break
		}
		name = path.Dir(name)
	}
	return levels
}
