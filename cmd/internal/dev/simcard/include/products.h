// How long a matrix product takes, for cuBLAS and cuDNN. The rates are round numbers near an H100's.
#pragma once
#include "driver.h"
#include <algorithm>

enum class Precision { FP32, TF32, Half };

// The product has so many elements, and each is a sum of so many terms.
inline Work matrix_product(const char *name, double elements, double terms, Precision precision)
{
	constexpr double FLOPS_PER_NS[] = {5e4, 3e5, 6e5}; // By precision
	constexpr double ELEMENTS_PER_BLOCK = 128 * 128, LEAST_NS = 3000;
	constexpr float LEAST_SHARE_OF_RATE = 0.25; // A library splits a small product more finely.
	double blocks = std::max(elements / ELEMENTS_PER_BLOCK, 1.0);
	double rate = FLOPS_PER_NS[int(precision)] * std::max(share_of_sms(blocks), LEAST_SHARE_OF_RATE);
	return {
		.kind = Kind::Kernel,
		.name = name,
		.ns = int64_t(LEAST_NS + 2 * elements * terms / rate),
		.grid = {unsigned(blocks)},
		.block = {256},
		.sm_share = share_of_sms(blocks),
		.uses_tensor_cores = precision != Precision::FP32,
	};
}

// The type is a cudaDataType. Returns a cublasStatus_t.
inline int launch_gemm(double elements, double terms, int type, bool allows_tf32, void *stream)
{
	enum { REAL_32F = 0, EXECUTION_FAILED = 13 };
	Precision precision = type != REAL_32F ? Precision::Half : allows_tf32 ? Precision::TF32 : Precision::FP32;
	const char *name = precision == Precision::FP32 ? "sgemm" : "sm90_xmma_gemm";
	return launch_kernel(matrix_product(name, elements, terms, precision), stream) ? EXECUTION_FAILED : 0;
}
