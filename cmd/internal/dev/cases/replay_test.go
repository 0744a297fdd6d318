//go:build linux && cgo

package cases

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func fixturePath(card, name, way string) string {
	return filepath.Join("testdata", card, name+"."+way+".jsonl.bz2")
}

func (c Case) card() string {
	if c.Python == "CARD" {
		return "simulated-card"
	}
	return "cpu"
}

// fixedSuffix ends the name of a case's own twin.
const fixedSuffix = "-fixed"

func twinOf(name string) string { return cmp.Or(All()[name].Twin, name+fixedSuffix) }

// foreignPath finds a file's path that record.py has not replaced.
var foreignPath = regexp.MustCompile(`"/(?:root|tmp|opt|var|mnt|work)/[^"]*`)

// replayFixture also checks what holds for every recording.
func replayFixture(t *testing.T, card, name, way string) *Run {
	fixture := Unpack(t, fixturePath(card, name, way))
	if found := foreignPath.Find(fixture); found != nil {
		t.Errorf("%s has a path of the machine that recorded it: %s", name, found)
	}
	run := Replay(t, fixture)
	run.Want(t, Answer{"complete": true, "simulated": card == "simulated-card", "job.hosts": []any{"node"}})
	if run.Card != card {
		t.Errorf("%s was recorded on %q", name, run.Card)
	}
	run.WantPhasesToAddUp(t)
	wantLedgerToAddUp(t, run)
	return run
}

func TestEveryFixtureGivesItsAnswer(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob(fixturePath("*", "*", "*"))
	for _, path := range paths {
		card, label := filepath.Base(filepath.Dir(path)), strings.TrimSuffix(filepath.Base(path), ".jsonl.bz2")
		name, way, _ := strings.Cut(label, ".")
		if original := strings.TrimSuffix(name, fixedSuffix); All()[original].HasTwin() && twinOf(original) == name {
			continue // The twins' test replays it.
		}
		t.Run(card+"/"+label, func(t *testing.T) {
			t.Parallel()
			c, isListed := All()[name]
			if !isListed {
				t.Fatal("there is no such case")
			}
			run := replayFixture(t, card, name, way)
			t.Log(run.Text)
			run.Want(t, c.Answer)
			run.Want(t, c.Details[way])
			if finding := predictingFinding(run); finding != nil && c.Basis == "" {
				t.Errorf("%s predicts a gain, so the case needs a basis and a twin", finding["id"])
			}
			for _, check := range furtherChecks[name] {
				check(t, replayed{run, c, way})
			}
		})
	}
}

func TestEveryAnswerHasItsFixtures(t *testing.T) {
	t.Parallel()
	for name, c := range All() {
		if len(c.Answer) == 0 && c.Later == "" {
			t.Errorf("%s needs an answer or a later one", name)
		}
		recorded := []string{name}
		if c.HasTwin() {
			recorded = append(recorded, twinOf(name))
		}
		for _, way := range c.Ways {
			for _, name := range recorded {
				if found, _ := filepath.Glob(fixturePath(c.card(), name, way)); c.HasAnswer(way) && found == nil {
					t.Errorf("a fixture is missing; run `make fixtures CASES=%s.%s`", name, way)
				}
			}
		}
		for way := range c.Details {
			if !slices.Contains(c.Ways, way) {
				t.Errorf("%s has details for %q, which is not among its ways", name, way)
			}
		}
	}
	for name := range furtherChecks {
		if All()[name].Answer == nil {
			t.Errorf("%s has further checks, and no answer", name)
		}
	}
}

// If a replay only copied what was recorded, these changes to its inputs would not show.
func TestAReplayBuildsStepsAndJudgesHangsAfresh(t *testing.T) {
	t.Parallel()
	fixture := Unpack(t, fixturePath("cpu", "rank-spins", User))
	patient := bytes.Replace(fixture, []byte(`"HangAfterNS":4000000000`), []byte(`"HangAfterNS":40000000000`), 1)
	Replay(t, patient).Want(t, Answer{"hang": nil, "steps.total": 24.0})

	relabelled := bytes.ReplaceAll(fixture, []byte(`"Activity":"fetch"`), []byte(`"Activity":"named"`))
	Replay(t, relabelled).Want(t, Answer{"steps.phases.data": nil, "steps.total": 24.0})
}

// The simulated card never runs hot or hollow by itself, so this gives a healthy job other samples.
func TestACardThatIsBusyButHollowAndHot(t *testing.T) {
	t.Parallel()
	fixture := Unpack(t, fixturePath("simulated-card", "dense-launches", Root))
	fixture = regexp.MustCompile(`"SMActivePct":[\d.]+`).ReplaceAll(fixture, []byte(`"SMActivePct":20`))
	fixture = bytes.ReplaceAll(fixture, []byte(`"ThrottleReasons":""`), []byte(`"ThrottleReasons":"hw_thermal"`))
	Replay(t, fixture).Want(t, Answer{"findings.*.id": []any{"low_work", "throttled"}})
}
