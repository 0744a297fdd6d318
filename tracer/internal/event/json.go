package event

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"
)

// Recorded jobs hold these names, so a constant may move but its name must stay.
var (
	kindNames = []string{
		Start: "start", Begin: "begin", End: "end", Waiting: "waiting", Blocked: "blocked", Called: "called",
		Cost: "cost", Reported: "reported", UsesOptimizer: "uses_optimizer", Ranked: "ranked", Gap: "gap",
		Joined: "joined", Hooked: "hooked", Exec: "exec", Exit: "exit", Tick: "tick",
		Reading: "reading", Graphed: "graphed",
		RanOut: "ran_out", HasContext: "has_context",
	}
	activityNames = []string{
		Fetch: "fetch", ForwardPass: "forward_pass", Backward: "backward", Optimizer: "optimizer",
		GPUWait: "gpu_wait", Comm: "comm", Checkpoint: "checkpoint", Compiled: "compiled", ZeroGrad: "zero_grad",
		Forward: "forward", GraphLaunch: "graph_launch", Step: "step", Eval: "eval", Named: "named",
		Replay: "replay", Reducing: "reducing",
	}
)

// plain is an Event without its methods.
type plain Event

// encoded replaces some of an event's fields with text. JSON's numbers have no NaN, which a job may report.
type encoded struct {
	plain
	Kind, Activity string
	Value          string `json:",omitzero"`
}

// MarshalJSON is for a journal.
func (e Event) MarshalJSON() ([]byte, error) {
	out := encoded{plain(e), lo.NthOrEmpty(kindNames, e.Kind), lo.NthOrEmpty(activityNames, e.Activity), ""}
	if out.Kind == "" || out.Activity == "" {
		return nil, fmt.Errorf("an event's kind %d or its activity %d has no name", e.Kind, e.Activity)
	}
	if e.Value != 0 {
		out.Value = strconv.FormatFloat(e.Value, 'g', -1, 64)
	}
	return json.Marshal(out)
}

// UnmarshalJSON undoes MarshalJSON.
func (e *Event) UnmarshalJSON(data []byte) (err error) {
	in := encoded{Value: "0"}
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	kind, activity := slices.Index(kindNames, in.Kind), slices.Index(activityNames, in.Activity)
	if kind < 0 || activity < 0 {
		return fmt.Errorf("no event has the kind %q and the activity %q", in.Kind, in.Activity)
	}
	*e = Event(in.plain)
	e.Kind, e.Activity = Kind(kind), Activity(activity)
	e.Value, err = strconv.ParseFloat(in.Value, 64)
	return err
}
