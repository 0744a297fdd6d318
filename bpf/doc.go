// Package bpf loads gpuprof's probes, finds out what the kernel can do and what
// a probe costs, and attaches probes to places that its caller names. It knows
// nothing of symbols or libraries. Times are CLOCK_MONOTONIC nanoseconds.
//
// Its types are for one goroutine, except where they say otherwise.
//
// It is gpuprof's own plumbing, and not meant for users.
package bpf

//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -target bpfel -tags linux -type record -type role -type activity -type record_kind probes c/probes.c -- -Wall -Werror -mcpu=v2
