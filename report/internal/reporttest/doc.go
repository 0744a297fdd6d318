// Package reporttest builds rows, jobs and runs for the tests under report, and checks what comes of them.
// Tests import it with a dot, from a package whose name ends in _test.
package reporttest
