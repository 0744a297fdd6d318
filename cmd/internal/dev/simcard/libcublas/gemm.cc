// cuBLAS's matrix products. build.sh makes each of its other functions succeed and do nothing.
#include "products.h"
#include <library_types.h>

#define API extern "C" __attribute__((visibility("default")))

struct Handle {
	void *stream;
	int math_mode;
};
using Unused = const void *;

API int cublasCreate_v2(Handle **handle)
{
	*handle = new Handle();
	return SUCCESS;
}

API int cublasSetStream_v2(Handle *handle, void *stream)
{
	handle->stream = stream;
	return SUCCESS;
}

API int cublasSetMathMode(Handle *handle, int mode)
{
	handle->math_mode = mode;
	return SUCCESS;
}

API int cublasGetMathMode(Handle *handle, int *mode)
{
	*mode = handle->math_mode;
	return SUCCESS;
}

static int gemm(Handle *handle, double m, double n, double k, double batches, int type)
{
	enum { TF32_TENSOR_OP_MATH = 3, MODE_WITHOUT_FLAGS = 15 };
	bool allows_tf32 = (handle->math_mode & MODE_WITHOUT_FLAGS) == TF32_TENSOR_OP_MATH;
	return launch_gemm(m * n * batches, k, type, allows_tf32, handle->stream);
}

API int cublasSgemm_v2(Handle *handle, int, int, int m, int n, int k) { return gemm(handle, m, n, k, 1, CUDA_R_32F); }

API int cublasGemmEx(Handle *handle, int, int, int m, int n, int k, Unused, Unused, int type)
{
	return gemm(handle, m, n, k, 1, type);
}

API int cublasSgemmStridedBatched(Handle *handle, int, int, int m, int n, int k, Unused alpha,
				  Unused a, int, long,
				  Unused b, int, long, Unused beta,
				  Unused c, int, long, int batches)
{
	return gemm(handle, m, n, k, batches, CUDA_R_32F);
}

API int cublasGemmStridedBatchedEx(Handle *handle, int, int, int m, int n, int k, Unused alpha,
				   Unused a, int type, int, long,
				   Unused b, int, int, long, Unused beta,
				   Unused c, int, int, long, int batches)
{
	return gemm(handle, m, n, k, batches, type);
}
