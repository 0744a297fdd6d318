package main

import "fmt"

// failure is why a measurement cannot go on. Nothing can be done about one but to give the measurement up,
// so it travels as a panic, through the deferred calls that end its processes, to the nearest attempt.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func failf(format string, args ...any) { check(fmt.Errorf(format, args...)) }

// attempt gives the failure that ended a measurement, or nil. Any other panic is a bug, and goes on.
func attempt(measure func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	measure()
	return nil
}
