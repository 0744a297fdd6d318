//go:build unix

package doctor

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A real sshd is in cmd/gpuprof's tests. This ssh runs the script here, with a stand-in for the far gpuprof.
func TestAHostThatAnswersBadlyIsAFailure(t *testing.T) {
	for _, c := range []struct {
		program, why string
		timeout      time.Duration
	}{
		{"exec sleep 60", "no answer in time", 200 * time.Millisecond},
		{`echo '{"format_version": 2, "nodes": [{}]}'`, "cannot read", time.Minute},
		{"head -c 20000000 /dev/zero", "cannot read", time.Minute},
		{`echo banner >&2; echo '"doctor" is not a command' >&2; exit 2`, `"doctor" is not a command`, time.Minute},
	} {
		dir := t.TempDir()
		for name, script := range map[string]string{"ssh": "exec sh", "gpuprof": c.program} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
		ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
		survey := Gather(ctx, nil, []string{"node"}, Request{Program: filepath.Join(dir, "gpuprof")})
		if cancel(); len(survey.Nodes) > 0 || len(survey.Failures) != 1 || !strings.Contains(survey.Failures[0].Why, c.why) {
			t.Errorf("%s gave %+v", c.program, survey)
		}
	}
}
