package slurm

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHookEndsInTimeWhateverItsWorkDoes(t *testing.T) {
	for _, name := range []string{"SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID"} {
		t.Setenv(name, "7")
	}
	for want, work := range map[string]func(Job) error{
		"gave up":       func(Job) error { time.Sleep(time.Hour); return nil },
		"this as a bug": func(Job) error { panic("oops") },
	} {
		synctest.Test(t, func(t *testing.T) {
			began, logged := time.Now(), make(chan error, 1)
			RunHook(work, func(_ Job, err error) {
				logged <- err
				time.Sleep(time.Hour) // The log is on a stalled disk.
			})
			if took, err := time.Since(began), <-logged; took >= 2*time.Second || !strings.Contains(err.Error(), want) {
				t.Errorf("it took %v, and logged %v", took, err)
			}
			time.Sleep(3 * time.Hour)
		})
	}
}
