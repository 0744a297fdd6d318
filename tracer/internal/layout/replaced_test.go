package layout

import (
	"errors"
	"io/fs"
	"syscall"
	"testing"
)

func TestAFileThatIsReplacedUnderItsReaderIsReadAgain(t *testing.T) {
	stale := &fs.PathError{Op: "read", Err: syscall.ESTALE}
	for _, c := range []struct {
		failure         error
		failures, tries int
	}{{stale, 2, 3}, {stale, 100, 5}, {fs.ErrPermission, 1, 1}} {
		tries := 0
		data, err := readAgainIfReplaced(func() ([]byte, error) {
			if tries++; tries <= c.failures {
				return nil, c.failure
			}
			return []byte("whole"), nil
		})
		succeeds := c.tries > c.failures
		if tries != c.tries || succeeds != (string(data) == "whole") || succeeds == errors.Is(err, c.failure) {
			t.Errorf("%+v: got %q and %v in %d tries", c, data, err, tries)
		}
	}
}
