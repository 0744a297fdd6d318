// cuBLASLt's matrix product. build.sh makes each of its other functions succeed and do nothing.
#include "products.h"

#define API extern "C" __attribute__((visibility("default")))

struct Operation {
	int compute_type;
};

struct Layout {
	int type;
	uint64_t rows, columns;
};
using Unused = const void *;

API int cublasLtMatmulDescCreate(Operation **operation, int compute_type)
{
	*operation = new Operation{compute_type};
	return SUCCESS;
}

API int cublasLtMatmulDescDestroy(Operation *operation)
{
	delete operation;
	return SUCCESS;
}

API int cublasLtMatrixLayoutCreate(Layout **layout, int type, uint64_t rows, uint64_t columns)
{
	*layout = new Layout{type, rows, columns};
	return SUCCESS;
}

API int cublasLtMatrixLayoutDestroy(Layout *layout)
{
	delete layout;
	return SUCCESS;
}

API int cublasLtMatmulAlgoGetHeuristic(Unused handle, Operation *, Layout *, Layout *, Layout *, Layout *,
				       Unused preference, int wanted, Unused results, int *found)
{
	*found = 1;
	return SUCCESS;
}

API int cublasLtMatmul(Unused handle, Operation *operation, Unused alpha,
		       Unused a, Layout *a_layout,
		       Unused b, Layout *, Unused beta,
		       Unused c, Layout *,
		       Unused d, Layout *d_layout,
		       Unused algorithm, Unused workspace, size_t, void *stream)
{
	enum { COMPUTE_32F_FAST_TF32 = 77 };
	double terms = a_layout->rows * a_layout->columns / d_layout->rows; // Whether or not A is transposed
	bool allows_tf32 = operation->compute_type == COMPUTE_32F_FAST_TF32;
	return launch_gemm(d_layout->rows * d_layout->columns, terms, a_layout->type, allows_tf32, stream);
}
