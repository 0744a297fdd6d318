//go:build linux && cgo

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const secret = "hunter2"

func wantNoSecret(t *testing.T, where, text string) {
	t.Helper()
	if at := strings.Index(text, secret); at >= 0 {
		t.Errorf("%s has %q", where, text[max(at-60, 0):at+len(secret)])
	}
}

func wantNoSecretBelow(t *testing.T, dir string) {
	t.Helper()
	succeed(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			wantNoSecret(t, path, string(data))
		}
		return err
	}))
}

func TestSecretsReachOnlyTheJob(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, sh func(string, ...string) *invocation) {
		// The job keeps the live feed, which is gone by its end.
		job := sh(`export SLURM_JOB_ID=7 SLURM_JOB_NAME="sweep token=$1" XLA_FLAGS="--upload=https://me:$1@store/x"
			gpuprof run --verbose -o run -- sh -c '
				echo step >"$GPUPROF_MARKS"; cp run/.live-* feed; echo "$@"
			' sh --hf-token="$1" --password "$1" --max-tokens 512`,
			secret).finish(0)
		if got := job.stdout.String(); got != "--hf-token=hunter2 --password hunter2 --max-tokens 512\n" {
			t.Errorf("the job got %q", got)
		}
		wantNoSecret(t, "the log", job.stderr.String())
		wantNoSecretBelow(t, job.Dir)
		wantPhrases(t, reads(t, 0, "report", "--format", "json", job.runDir()),
			`"--hf-token=REDACTED", "--password", "REDACTED", "--max-tokens", "512"`, "sweep token=REDACTED")

		attached := sh(`sh -c 'echo >ready; read _' sh --api-key "$1" <>"$(mkfifo idle; echo idle)" & trap "kill $!" EXIT
			until [ -e ready ]; do sleep 0.01; done
			gpuprof attach --verbose --probes off --pid $! --duration 0.1s -o run`, secret).finish(0)
		wantPhrases(t, attached.stdout.String(), "--api-key REDACTED")
		wantNoSecret(t, "the log", attached.stderr.String())
		wantNoSecretBelow(t, attached.Dir)
	})
}

func TestErrorsRepeatNoSecret(t *testing.T) {
	t.Parallel()
	for code, args := range map[int][]string{
		2:   {"sh", "train.sh", "--password", "a " + secret},
		125: {"run", "---token=" + secret},
		127: {"run", "--", "HF_TOKEN=" + secret, "python"},
	} {
		said := gpuprof(t, nil, args...).finish(code).stderr.String()
		wantPhrases(t, said, "REDACTED")
		wantNoSecret(t, "the error", said)
	}
}

func TestAnOlderRunIsShownWithoutItsSecrets(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	old, other, saved := filepath.Join(dir, "old"), filepath.Join(dir, "other"), filepath.Join(dir, "saved.json")
	reads(t, 0, "demo", "-o", old, "--duration", "20s")
	reads(t, 0, "demo", "-o", other, "--duration", "20s")
	succeed(t, os.WriteFile(saved, []byte(reads(t, 0, "report", "--format", "json", old)), 0o644))
	output(t, shell(dir, `sed -i 's/"--scenario"/"--token", "hunter2", &/' old/manifest-* saved.json`))

	_, one := serving(t, dir, "--listen", "127.0.0.1:0", old)
	_, all := serving(t, dir, "--listen", "127.0.0.1:0", dir)
	shown := map[string]string{"the run's page": fetch(one.String()), "the list": fetch(all.String())}
	for _, args := range [][]string{
		{"report", old}, {"report", "--format", "json", old}, {"report", "--format", "markdown", old},
		{"report", "--format", "html", old}, {"diff", other, old}, {"diff", other, saved},
	} {
		shown[strings.Join(args, " ")] = reads(t, 0, args...)
	}
	for where, text := range shown {
		wantPhrases(t, text, "REDACTED")
		wantNoSecret(t, where, text)
	}
	wantPhrases(t, fetch(all.String()+"?q=healthy"), "REDACTED")
	if strings.Contains(fetch(all.String()+"?q="+secret), "REDACTED") {
		t.Error("the list can be searched for the secret")
	}
	wantPhrases(t, string(output(t, shell(old, "cat manifest-*"))), secret)
}
