package tracertest

import (
	"runtime"
	"testing"
	"testing/synctest"
)

// OnFakeClock is synctest.Test for a test that reads or writes Parquet. That test must not be parallel.
//
// Parquet's compressors are pooled, and hold channels. Using one outside the bubble that made it is fatal.
func OnFakeClock(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	defer emptyPools()
	synctest.Test(t, test)
}

// emptyPools takes two collections, since a sync.Pool keeps its items through one.
func emptyPools() {
	runtime.GC()
	runtime.GC()
}
