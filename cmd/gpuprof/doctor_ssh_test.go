//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
)

func sshdWithCards(t *testing.T, cards ...tracertest.Card) (sshdConfig string) {
	return "SetEnv " + strings.Join(withCards(t, cards...), " ")
}

func TestDoctorOverSSHShowsWhereNodesDiffer(t *testing.T) {
	t.Parallel()
	cluster := newSSHCluster(t)
	cluster.add("whole", sshdWithCards(t, tracertest.Card{}, tracertest.Card{}), "")
	cluster.add("capped", sshdWithCards(t, tracertest.Card{UUID: "GPU-other"}, tracertest.Card{PowerLimitW: 500})+
		"\nForceCommand printf '{\"welcome\": 1}\\n\\033[2J'; sh; echo goodbye", "")
	cluster.add("locked", "PubkeyAuthentication no", "")
	cluster.add("bare", "SetEnv PATH=/usr/bin:/bin", "mount -t tmpfs none "+filepath.Dir(binary))
	cluster.add("kiosk", "ForceCommand printf 'no \\033[2Jshell' >&2", "")

	survey := doctorJSON(t, cluster.env(), "--ssh", "whole", "--ssh", "locked,capped", "--ssh", "bare", "--ssh", "whole").survey(1)
	if len(survey.Nodes) != 3 || survey.Nodes[1].User != "trainer" || survey.Nodes[2].Dir != survey.Nodes[0].Dir {
		t.Fatalf("got %+v", survey)
	}
	differences := fmt.Sprint(survey.Differences)
	wantPhrases(t, differences, "{GPU power limit [{2 x 700 W [whole]} {1 x 500 W, 1 x 700 W [capped]}]}", "{2 x Stand-in H100 [whole capped]}")
	for _, same := range []string{"Kernel", "{GPU memory [", "GPU-other"} {
		if strings.Contains(differences, same) {
			t.Errorf("%s is among the differences: %s", same, differences)
		}
	}
	wantPhrases(t, fmt.Sprint(survey.Failures), "{locked trainer@127.0.0.1: Permission denied", "{bare gpuprof is neither at "+binary+" nor on the PATH")

	text := gpuprof(t, cluster.env(), "doctor", "--ssh", "kiosk", "--ssh", "capped")
	text.start()
	text.wait(1)
	wantPhrases(t, text.stdout.String(), "Differences between 2 nodes", "capped: 2 x Stand-in H100", "kiosk: no ?[2Jshell")
	text.wantSaid("could not examine kiosk")
}

func TestDoctorOverSSHFindsGpuprofOnThePathAndPassesFlagsIntact(t *testing.T) {
	t.Parallel()
	cluster, elsewhere := newSSHCluster(t), t.TempDir()
	output(t, exec.Command("cp", binary, elsewhere))
	cluster.add("node", "SetEnv GPUPROF_SSH=-bad PATH=/usr/bin:/bin:"+elsewhere, "mount -t tmpfs none "+filepath.Dir(binary))
	dir := filepath.Join(elsewhere, "it's $HOME; `a` \"dir\"\n")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	survey := doctorJSON(t, cluster.env(), "--ssh", "node", "--bench", "--dir", dir).survey(0)
	if len(survey.Nodes) != 2 {
		t.Fatalf("got %+v", survey)
	}
	for _, n := range survey.Nodes {
		if gflops, _ := n.Bench["matrix_gflops"].(float64); n.Dir != dir || gflops <= 0 || n.Bench["read_detail"] == "" {
			t.Errorf("%s timed %q: %v", n.Name, n.Dir, n.Bench)
		}
	}
}

func TestDoctorOverSSHTakesADirectoryThatOnlyOthersHave(t *testing.T) {
	t.Parallel()
	cluster, scratch := newSSHCluster(t), t.TempDir()
	cluster.add("has", "", fmt.Sprintf("mount -t tmpfs none %s; mkdir %[1]s/data", scratch))
	cluster.add("lacks", "", "")
	survey := doctorJSON(t, cluster.env(), "--ssh", "has,lacks", "--dir", scratch+"/data").survey(1)
	wantPhrases(t, fmt.Sprint(survey.Failures), "{lacks gpuprof: cannot examine", "{this node cannot examine")
	if len(survey.Nodes) != 1 || survey.Nodes[0].Name != "has" {
		t.Errorf("got %+v", survey)
	}
}

func TestDoctorWithNoSSHKeepsItsOwnNode(t *testing.T) {
	t.Parallel()
	survey := doctorJSON(t, []string{"PATH=" + t.TempDir()}, "--ssh", "node").survey(1)
	if wantPhrases(t, fmt.Sprint(survey.Failures), "install OpenSSH"); len(survey.Nodes) != 1 {
		t.Errorf("got %+v", survey)
	}
}
