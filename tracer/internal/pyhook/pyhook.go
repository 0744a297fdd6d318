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

const dottedName = `[\pL_][\pL\pN_]*(?:\.[\pL_][\pL\pN_]*)*`

var (
	phaseNames   = []string{"data", "forward", "backward", "optimizer", "comm", "gpu_wait", "checkpoint", "eval", "step"}
	phasePattern = regexp.MustCompile(`^(\w+)=(` + dottedName + `):(` + dottedName + `)$`)
	rangePattern = regexp.MustCompile(`^(` + dottedName + `):(` + dottedName + `)$`)
)

// ParsePhases reads the values of --phase.
func ParsePhases(values []string) (phases []Phase, err error) {
	for _, value := range values {
		parts := phasePattern.FindStringSubmatch(strings.TrimSpace(value))
		switch {
		case strings.TrimSpace(value) == "":
			continue
		case parts == nil || strings.HasSuffix(parts[2], ".py"):
			return nil, fmt.Errorf(
				"cannot use --phase %q; give PHASE=MODULE:FUNCTION, where the script itself is __main__, as in data=__main__:get_batch",
				value)
		case !slices.Contains(phaseNames, parts[1]):
			return nil, fmt.Errorf("there is no phase %q; use one of %s", parts[1], strings.Join(phaseNames, ", "))
		}
		next := Phase{parts[1], parts[2], parts[3]}
		switch at := slices.IndexFunc(phases, next.isSameFunction); {
		case at >= 0 && phases[at] != next:
			return nil, fmt.Errorf("%v and %v name the same function; give it one phase", phases[at], next)
		case len(phases) == maxPhases:
			return nil, fmt.Errorf("cannot mark over %d functions; leave some --phase out", maxPhases)
		case at < 0:
			phases = append(phases, next)
		}
	}
	return phases, nil
}

// AddRanges reads the values of --range.
func AddRanges(phases []Phase, values []string) ([]Phase, error) {
	for _, value := range values {
		parts := rangePattern.FindStringSubmatch(strings.TrimSpace(value))
		switch {
		case strings.TrimSpace(value) == "":
			continue
		case parts == nil || strings.HasSuffix(parts[1], ".py"):
			return nil, fmt.Errorf(
				"cannot use --range %q; give MODULE:FUNCTION, where the script itself is __main__, as in __main__:augment", value)
		}
		next := Phase{Module: parts[1], Function: parts[2]}
		switch at := slices.IndexFunc(phases, next.isSameFunction); {
		case at >= 0 && phases[at] != next:
			return nil, fmt.Errorf("%v and %v name the same function; leave one out", phases[at], next)
		case at >= 0:
		case len(phases) == maxPhases:
			return nil, fmt.Errorf("cannot mark over %d functions; leave some --range out", maxPhases)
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
