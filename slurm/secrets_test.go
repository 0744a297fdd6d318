package slurm

import (
	"strings"
	"testing"
)

func TestTheSettingsAreShownWithoutTheExportersPassword(t *testing.T) {
	for _, address := range []string{"http://me:hunter2@localhost:9400", "me:hunter2@node"} {
		if shown := (Config{DCGMExporter: address}).String(); !strings.Contains(shown, "me:REDACTED@") {
			t.Errorf("%s is shown as\n%s", address, shown)
		}
	}
}
