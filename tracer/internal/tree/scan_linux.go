package tree

import "github.com/prometheus/procfs"

// scan catches up with /proc. It cannot see an exec, a process that has come
// and gone, or one whose parent ended before it was found.
func (f *Follower) scan(now int64, visit func(Change)) {
	all, err := procfs.AllProcs()
	if err != nil {
		return
	}
	alive, parents, strangers := map[int32]procfs.Proc{}, map[int32]int32{}, map[int32]bool{}
	for _, process := range all {
		pid := int32(process.PID)
		if f.strangers[pid] && f.members[pid] == nil {
			strangers[pid] = true
		} else if stat, err := process.Stat(); err == nil && (stat.State != "Z" || stat.NumThreads > 1) {
			alive[pid], parents[pid] = process, int32(stat.PPID)
		}
	}
	for found := true; found; {
		found = false
		for pid, parent := range parents {
			if f.members[pid] == nil && f.members[parent] != nil {
				// No Parent: it may have run another program since the fork.
				visit(Change{Kind: Forked, Time: now, PID: pid})
				found = true
			}
		}
	}
	for pid := range parents {
		strangers[pid] = f.members[pid] == nil
	}
	f.strangers = strangers

	for pid := range f.members {
		process, running := alive[pid]
		if !running {
			visit(Change{Kind: Exited, Time: now, PID: pid})
			continue
		}
		mappings, _ := process.ProcMaps()
		for _, m := range mappings {
			if m.Perms.Execute && m.Inode != 0 {
				visit(Change{Kind: Mapped, Time: now, PID: pid, Mapping: Mapping{m.Pathname, uint64(m.StartAddr), uint64(m.EndAddr), uint64(m.Offset)}})
			}
		}
	}
}
