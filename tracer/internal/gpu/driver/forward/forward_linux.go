// Package forward defines every NVML function that go-nvml calls, as a forward
// to the library once that is loaded. go-nvml leaves them undefined, which ends
// the whole program at start under LD_BIND_NOW or -z now, before the job runs.
package forward

//go:generate ./names.sh

// #cgo LDFLAGS: -ldl
import "C"
