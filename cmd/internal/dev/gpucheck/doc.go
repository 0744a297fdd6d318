// Package gpucheck has only tests: they run gpucheck.py, the script behind
// `make gpu-check`, against stand-ins for a GPU, and see its verdicts change when
// the stand-ins disagree. Its workloads run on a CPU build of PyTorch, with torch.cuda mocked.
package gpucheck
