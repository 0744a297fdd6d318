package recorder

import (
	"strings"
	"testing"
)

func TestAJobCannotForgeALineOfTheLog(t *testing.T) {
	var log strings.Builder
	Log(&log, "job\n7", "started\r\x1b[2K")
	if _, got, _ := strings.Cut(log.String(), " "); got != `job\n7: started\r\x1b[2K`+"\n" {
		t.Errorf("after the time, it wrote %q", got)
	}
}

func TestAFullLogQueueDropsTheNewestRatherThanWait(t *testing.T) {
	queue := make(logQueue, 1)
	for _, entry := range []string{"kept", "dropped"} {
		if n, err := queue.Write([]byte(entry)); n != len(entry) || err != nil {
			t.Errorf("writing %q gave %d and %v", entry, n, err)
		}
	}
	if got := <-queue; got != "kept" {
		t.Errorf("it holds %q", got)
	}
}
