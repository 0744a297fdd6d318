// Counts the float32 matrix products that PyTorch gives cuBLAS, whether or not they are compiled or have gradients.
#include "preload.h"

// This is cudaDataType's. A product of under LARGE_FLOPS is not where the time goes.
enum { REAL_32F = 0, LARGE_FLOPS = 100000000 };

static void count(double multiplications)
{
	add_to_total(FP32_FLOPS, 2 * multiplications);
	if (2 * multiplications >= LARGE_FLOPS)
		sample_line(FP32_FLOPS);
}

#define EIGHT_WORDS(x) word x##0, word x##1, word x##2, word x##3, word x##4, word x##5, word x##6, word x##7
#define EIGHT(x) x##0, x##1, x##2, x##3, x##4, x##5, x##6, x##7

static int (*real_product)(word, int, int, int, int, int, EIGHT_WORDS(a));
static int product(word handle, int left, int right, int m, int n, int k, EIGHT_WORDS(a))
{
	count(1.0 * m * n * k);
	return real_product(handle, left, right, m, n, k, EIGHT(a));
}

static int (*real_products)(word, int, int, int, int, int, EIGHT_WORDS(a), word, word, word, int);
static int products(word handle, int left, int right, int m, int n, int k, EIGHT_WORDS(a), word c, word ldc,
		    word stride, int batches)
{
	count(1.0 * m * n * k * batches);
	return real_products(handle, left, right, m, n, k, EIGHT(a), c, ldc, stride, batches);
}

// For cuBLASLt, PyTorch describes the two factors and the result just before each product. These are their numbers of
// elements, or 0 for one that is not float32.
static double described[3];

static int (*real_describe)(word, int, uint64_t, uint64_t, word);
static int describe(word layout, int type, uint64_t rows, uint64_t columns, word stride)
{
	described[0] = described[1];
	described[1] = described[2];
	described[2] = type == REAL_32F ? 1.0 * rows * columns : 0;
	return real_describe(layout, type, rows, columns, stride);
}

static int (*real_described_product)(EIGHT_WORDS(a), EIGHT_WORDS(b));
static int described_product(EIGHT_WORDS(a), EIGHT_WORDS(b))
{
	count(__builtin_sqrt(described[0] * described[1] * described[2]));
	return real_described_product(EIGHT(a), EIGHT(b));
}

void count_matrix_products(void)
{
	struct import imports[] = {
		IMPORT("cublasSgemm_v2", product),
		IMPORT("cublasSgemmStridedBatched", products),
		IMPORT("cublasLtMatrixLayoutCreate", describe),
		IMPORT("cublasLtMatmul", described_product),
	};
	redirect_imports("libtorch_cuda.so", imports, COUNT(imports));
}
