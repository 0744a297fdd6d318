package tree

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/samber/lo"
)

// image is what polling knows of a process's program.
type image struct {
	// stackEnd changes at an exec, and is the same in a forked child.
	stackEnd uintptr
	// codeBytes tells when to read the mappings, which is slow and takes the job's lock on them.
	codeBytes uint64
}

// scan catches up with /proc. It cannot see a process that has come and gone,
// or one whose parent ended before it was found.
func (f *Follower) scan(now int64, visit func(Change)) {
	parents := f.candidates()
	f.foundGone = map[int32]bool{}
	for _, pid := range slices.Sorted(maps.Keys(f.members)) {
		if _, running := parents[pid]; running {
			f.look(Change{Time: now, PID: pid}, visit)
		} else {
			f.foundGone[pid] = true
			visit(Change{Kind: Exited, Time: now, PID: pid})
		}
	}
	var admit func(pid int32) bool
	admit = func(pid int32) bool {
		parent, undecided := parents[pid]
		delete(parents, pid)
		if undecided && f.members[pid] == nil {
			if admit(parent) || f.cgroups != nil {
				f.look(Change{Time: now, PID: pid, Parent: parent}, visit)
			} else {
				f.strangers[pid] = true
			}
		}
		return f.members[pid] != nil
	}
	for pid := range parents {
		admit(pid)
	}
}

// candidates maps each running process that may be the job's to its parent.
func (f *Follower) candidates() map[int32]int32 {
	parents, strangers := map[int32]int32{}, map[int32]bool{}
	for _, pid := range f.listed() {
		if f.strangers[pid] && f.members[pid] == nil {
			strangers[pid] = true
		} else if parent, running := ParentOf(pid); running && f.allows(pid, parent) {
			parents[pid] = parent
		} else if f.cgroups == nil && f.members[pid] == nil {
			strangers[pid] = true
		}
	}
	f.strangers = strangers
	return parents
}

func (f *Follower) listed() []int32 {
	if f.cgroups != nil {
		return lo.FlatMap(f.cgroups(), func(dir string, _ int) []int32 { return inCgroup(dir) })
	}
	all, _ := procfs.AllProcs()
	return lo.Map(all, func(process procfs.Proc, _ int) int32 { return int32(process.PID) })
}

// inCgroup includes the cgroups below dir, in version 1 or 2.
func inCgroup(dir string) (pids []int32) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			list, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
			for word := range strings.FieldsSeq(string(list)) {
				if pid, err := strconv.ParseInt(word, 10, 32); err == nil {
					pids = append(pids, int32(pid))
				}
			}
		}
		return nil
	})
	return pids
}

// look tells what is new of a running process. The change has a Parent only if the process itself is.
func (f *Follower) look(c Change, visit func(Change)) {
	c.Before = f.joining && (f.headStart == 0 || !f.isStarting(c.PID))
	tell := func(kind Kind, m Mapping) {
		c.Kind, c.Mapping = kind, m
		visit(c)
	}
	known := f.members[c.PID]
	now, mappings := readImage(c.PID, lo.FromPtr(known).image)
	if known == nil {
		// One that has run another program since the fork has none of its parent's mappings.
		if parent := f.members[c.Parent]; parent == nil || parent.stackEnd != now.stackEnd || f.joining {
			c.Parent = 0
		}
		tell(Forked, Mapping{})
	} else if known.stackEnd != 0 && now.stackEnd != 0 && known.stackEnd != now.stackEnd {
		tell(Executed, Mapping{})
	}
	f.members[c.PID].image = now
	for _, m := range mappings {
		tell(Mapped, m)
	}
}

// readImage brings an image up to date. It gives no mappings if they are as they were.
func readImage(pid int32, now image) (_ image, mappings []Mapping) {
	process, err := procfs.NewProc(int(pid))
	if err != nil {
		return now, nil
	}
	status, err := process.NewStatus()
	if err != nil || status.VmExe+status.VmLib == now.codeBytes {
		return now, nil
	}
	now.codeBytes = status.VmExe + status.VmLib
	// Perf events give a path from the process's own root, and /proc from the reader's where it can.
	root, _ := os.Readlink(fmt.Sprintf("/proc/%d/root", pid))
	all, _ := process.ProcMaps()
	for _, m := range all {
		if m.Pathname == "[stack]" {
			now.stackEnd = m.EndAddr
		}
		if m.Perms.Execute && m.Inode != 0 {
			if inside, chrooted := strings.CutPrefix(m.Pathname, root+"/"); chrooted {
				m.Pathname = "/" + inside
			}
			mappings = append(mappings, Mapping{m.Pathname, uint64(m.StartAddr), uint64(m.EndAddr), uint64(m.Offset)})
		}
	}
	return now, mappings
}
