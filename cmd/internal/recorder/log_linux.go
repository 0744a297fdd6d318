package recorder

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/gpuprof/gpuprof/cmd/internal/protocol"
)

// Log writes a line about a run. The job may have chosen some of its words.
func Log(to io.Writer, run, line string) {
	quoted := strconv.Quote(run + ": " + line)
	_, _ = fmt.Fprintln(to, time.Now().Format(time.RFC3339), quoted[1:len(quoted)-1])
}

// startDebugLog sends it to the launcher, which has the terminal, or else to standard error.
func startDebugLog(reply func(protocol.Reply), request protocol.Request) {
	entries := make(logQueue, 1024)
	go func() {
		for entry := range entries {
			if request.Detached {
				_, _ = os.Stderr.WriteString(entry)
			} else {
				reply(protocol.Reply{Log: entry})
			}
		}
	}()
	log := slog.New(slog.NewTextHandler(entries, &slog.HandlerOptions{Level: slog.LevelDebug}))
	if request.Detached {
		log = log.With("run", request.RunID)
	}
	slog.SetDefault(log)
}

// logQueue drops entries rather than have the recorder wait for their reader.
type logQueue chan string

func (q logQueue) Write(entry []byte) (int, error) {
	select {
	case q <- string(entry):
	default:
	}
	return len(entry), nil
}
