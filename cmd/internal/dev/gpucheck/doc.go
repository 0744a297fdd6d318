// Package gpucheck has only tests of gpucheck.py, the script behind `make gpu-check`.
//
// They run it with PyTorch's CUDA build on the simulated card, where its checks should pass. The Python tests in
// testdata give it machines that disagree with gpuprof, where they should fail.
package gpucheck
