// Package pyhook holds the Python hook, and installs it for one job.
package pyhook

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// PipeName is the pipe that the hook writes to, in the directory that it is installed in.
const PipeName = "marks"

const maxPhases = 64

// Phase is a Python function whose calls are a phase or, if it has no Name, a named range.
type Phase struct{ Name, Module, Function string }

// String gives the flag that asks for it.
func (p Phase) String() string {
	if p.Name == "" {
		return "--range " + p.Module + ":" + p.Function
	}
	return "--phase " + p.Name + "=" + p.Module + ":" + p.Function
}

// Flag is "--phase" or "--range".
func (p Phase) Flag() string { return strings.Fields(p.String())[0] }

const dottedName = `([\pL_][\pL\pN_]*(?:\.[\pL_][\pL\pN_]*)*)`

// markingFlag names a function. Its pattern's groups are a phase, a module and a function.
type markingFlag struct {
	pattern                      *regexp.Regexp
	name, form, example, ifTwice string
}

var (
	phaseNames = []string{"data", "forward", "backward", "optimizer", "comm", "gpu_wait", "checkpoint", "eval", "step"}
	phaseFlag  = markingFlag{regexp.MustCompile(`^(\w+)=` + dottedName + `:` + dottedName + `$`),
		"--phase", "PHASE=MODULE:FUNCTION", "data=__main__:get_batch", "give it one phase"}
	rangeFlag = markingFlag{regexp.MustCompile(`^()` + dottedName + `:` + dottedName + `$`),
		"--range", "MODULE:FUNCTION", "__main__:augment", "leave one out"}
)

// ParsePhases reads the values of --phase and of --range.
func ParsePhases(phaseValues, rangeValues []string) (phases []Phase, _ error) {
	for i, value := range slices.Concat(phaseValues, rangeValues) {
		flag := phaseFlag
		if i >= len(phaseValues) {
			flag = rangeFlag
		}
		parts := flag.pattern.FindStringSubmatch(strings.TrimSpace(value))
		switch {
		case strings.TrimSpace(value) == "":
			continue
		case parts == nil || strings.HasSuffix(parts[2], ".py"):
			return nil, fmt.Errorf("cannot use %s %q; give %s, where the script itself is __main__, as in %s",
				flag.name, value, flag.form, flag.example)
		case parts[1] != "" && !slices.Contains(phaseNames, parts[1]):
			return nil, fmt.Errorf("there is no phase %q; use one of %s", parts[1], strings.Join(phaseNames, ", "))
		}
		next := Phase{parts[1], parts[2], parts[3]}
		switch at := slices.IndexFunc(phases, next.isSameFunction); {
		case at >= 0 && phases[at] != next:
			return nil, fmt.Errorf("%v and %v name the same function; %s", phases[at], next, flag.ifTwice)
		case at >= 0:
		case len(phases) == maxPhases:
			return nil, fmt.Errorf("cannot mark over %d functions; leave some %s out", maxPhases, flag.name)
		default:
			phases = append(phases, next)
		}
	}
	return phases, nil
}

func (p Phase) isSameFunction(other Phase) bool {
	return p.Module == other.Module && p.Function == other.Function
}

// ShowPlans replaces the captures that the hook in dir is to make.
func ShowPlans(dir string, plans []Plan) error {
	var text []byte
	for _, p := range plans {
		text = fmt.Appendln(text, p.Number, p.First, p.Steps)
	}
	// The job can write here too, so no link is followed out of the directory.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	_ = root.Remove("plans.new")
	if err := root.WriteFile("plans.new", text, 0o600); err != nil {
		return err
	}
	return root.Rename("plans.new", "plans")
}

// TracePath is where a process leaves the trace of a capture that began at a time.
func TracePath(dir string, pid int32, began int64) string {
	return filepath.Join(dir, fmt.Sprintf("trace-%d-%d.json", pid, began))
}
