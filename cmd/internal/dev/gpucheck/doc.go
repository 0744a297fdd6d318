// Package gpucheck has only tests: they run gpucheck.py, the script behind
// `make gpu-check`, against stand-ins for a GPU.
package gpucheck
