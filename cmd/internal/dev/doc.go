// Package dev gathers what is for developing gpuprof and is no part of it: the benchmark, the check
// on a real GPU, guest kernels, private clusters, packaging and set-up. docs/development.md has their commands.
package dev
