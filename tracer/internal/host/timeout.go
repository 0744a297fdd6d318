package host

import "time"

// This file bounds the wait for system calls that cannot be cancelled, such
// as those on a file system whose server has gone.

// Begin starts work. wait, which may be called once, gives its result, or the zero
// value and false once the timeout has run out. Work that is late is abandoned.
func Begin[T any](timeout time.Duration, work func() T) (wait func() (T, bool)) {
	late, done := time.After(timeout), make(chan T, 1)
	go func() { done <- work() }()
	return func() (result T, inTime bool) {
		select {
		case result = <-done:
			return result, true
		case <-late:
		}
		// Both may be ready, for a caller that was itself late.
		if len(done) > 0 {
			return <-done, true
		}
		return result, false
	}
}

// AwaitAtMost does work that has no result, and abandons it once the timeout has run out.
func AwaitAtMost(timeout time.Duration, work func()) {
	Begin(timeout, func() bool { work(); return true })()
}
