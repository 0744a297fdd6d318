package host

import (
	"os"
)

// launcher is the parent of the job's first process. Once it has waited for that,
// it is the only place where the job's last moments can be read.
type launcher struct {
	dir    string
	before usage
}

func watchLauncher(dir string) *launcher {
	l := &launcher{dir: dir}
	l.before = l.inherited()
	return l
}

// inherited is what the launcher has from its children: its I/O, less its own threads'.
func (l *launcher) inherited() (u usage) {
	now, err := parseStat(readText(l.dir + "/stat"))
	if err != nil {
		return u
	}
	u[childrenCPU] = &now.childrenNS
	u.setIO(readText(l.dir + "/io"))
	tasks, _ := os.ReadDir(l.dir + "/task")
	for _, task := range tasks {
		var own usage
		own.setIO(readText(l.dir + "/task/" + task.Name() + "/io"))
		for i := range own {
			if u[i] != nil {
				*u[i] -= orZero(own[i])
			}
		}
	}
	return u
}

// collect gives what the first process used beyond what was counted.
func (l *launcher) collect(counted usage) (rest usage) {
	for i, total := range l.inherited() {
		if total != nil && l.before[i] != nil {
			rest[i] = new(max(*total-*l.before[i]-orZero(counted[i]), 0))
		}
	}
	return rest
}
