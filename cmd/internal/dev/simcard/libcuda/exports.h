// Entry points for the functions that gpuprof probes.
//
// As in NVIDIA's driver, each variant has its own address, and none calls another. An entry starts with an instruction
// that the kernel emulates for a uprobe or, with -DSTEPPED, with one that it has to single-step.
#pragma once

#ifdef STEPPED
// The jump stands for a compiled function's first call or branch, where gpuprof times the single step.
#define FIRST_INSTRUCTIONS "subq $8, %rsp\n jmp 1f\n 1: addq $8, %rsp\n"
#else
#define FIRST_INSTRUCTIONS "pushq %rbp\n popq %rbp\n"
#endif

// BODY starts a function that entries jump to.
#define BODY extern "C" __attribute__((used)) int

#define EXPORT(name, body) \
	__asm__(".pushsection .text\n" \
		".globl " #name "\n" \
		".type " #name ", @function\n" \
		".p2align 4\n" #name ":\n" FIRST_INSTRUCTIONS "jmp " #body "\n" \
		".size " #name ", .-" #name "\n" \
		".popsection");

// These add the variant for programs with a default stream in each thread. Here all threads share one.
#define EXPORT_PTSZ(name, body) EXPORT(name, body) EXPORT(name##_ptsz, body)
#define EXPORT_PTDS(name, body) EXPORT(name, body) EXPORT(name##_ptds, body)

// API starts any other exported function.
#define API extern "C" __attribute__((visibility("default")))
