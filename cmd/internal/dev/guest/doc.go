// Package guest has only tests: they boot the oldest kernels that gpuprof
// supports under QEMU, and record stand-in jobs there. `make test-systems` fetches the
// kernels, and names their directory in GPUPROF_TEST_KERNELS.
package guest
