// cuDNN's convolutions and batch normalization, by the older interface, which with-card makes PyTorch use.
// build.sh makes each of its other functions succeed and do nothing.
#include "products.h"

#define API extern "C" __attribute__((visibility("default")))

enum { NOT_SUPPORTED_BY_CUDNN = 3000, EXECUTION_FAILED = 5000 };
enum { DATA_FLOAT = 0 };
enum { DEFAULT_MATH = 0, FMA_MATH = 3 };

struct Handle {
	void *stream;
};

// A tensor or a filter.
struct Shape {
	int type;
	double elements, first_dimension;
};

struct Convolution {
	int math_type;
};

// As cudnnConvolutionFwdAlgoPerf_t, and its like for the two gradients.
struct Performance {
	int algorithm, status;
	float ms;
	size_t workspace_bytes;
	int is_deterministic, math_type, reserved[3];
};
using Unused = const void *;

template <typename T, typename Value> static int give(T *out, Value value)
{
	*out = value;
	return SUCCESS;
}

template <typename T> static int destroy(T *descriptor)
{
	delete descriptor;
	return SUCCESS;
}

API size_t cudnnGetVersion() { return 91002; }
API size_t cudnnGetCudartVersion() { return CUDA_RELEASE; }
API const char *cudnnGetErrorString(int) { return "failed on the simulated card"; }
API int cudnnCreate(Handle **handle) { return give(handle, new Handle()); }
API int cudnnSetStream(Handle *handle, void *stream) { return give(&handle->stream, stream); }
API int cudnnBackendCreateDescriptor() { return NOT_SUPPORTED_BY_CUDNN; } // The graph interface

API int cudnnCreateTensorDescriptor(Shape **shape) { return give(shape, new Shape()); }
API int cudnnCreateFilterDescriptor(Shape **shape) { return give(shape, new Shape()); }
API int cudnnCreateConvolutionDescriptor(Convolution **convolution) { return give(convolution, new Convolution()); }
API int cudnnDestroyTensorDescriptor(Shape *shape) { return destroy(shape); }
API int cudnnDestroyFilterDescriptor(Shape *shape) { return destroy(shape); }
API int cudnnDestroyConvolutionDescriptor(Convolution *convolution) { return destroy(convolution); }
API int cudnnSetConvolutionMathType(Convolution *convolution, int type) { return give(&convolution->math_type, type); }

static int describe(Shape *shape, int type, int rank, const int *dimensions)
{
	*shape = {type, 1, double(dimensions[0])};
	for (int i = 0; i < rank; i++)
		shape->elements *= dimensions[i];
	return SUCCESS;
}

API int cudnnSetTensorNdDescriptor(Shape *shape, int type, int rank, const int *dimensions)
{
	return describe(shape, type, rank, dimensions);
}

API int cudnnSetFilterNdDescriptor(Shape *shape, int type, int format, int rank, const int *dimensions)
{
	return describe(shape, type, rank, dimensions);
}

constexpr char FORWARD[] = "sm90_xmma_fprop_implicit_gemm";
constexpr char DATA_GRADIENT[] = "sm90_xmma_dgrad_implicit_gemm";
constexpr char FILTER_GRADIENT[] = "sm90_xmma_wgrad_implicit_gemm";

// Each of the three passes is a matrix product of the same size. FP32 uses TF32 unless its math type forbids that.
static Work pass(const char *name, const Shape *filter, const Convolution *convolution, const Shape *output)
{
	Precision for_floats = convolution->math_type == FMA_MATH ? Precision::FP32 : Precision::TF32;
	Precision precision = filter->type == DATA_FLOAT ? for_floats : Precision::Half;
	return matrix_product(name, output->elements, filter->elements / filter->first_dimension, precision);
}

static int run(Handle *handle, const Work &work) { return launch_kernel(work, handle->stream) ? EXECUTION_FAILED : 0; }

API int cudnnConvolutionForward(Handle *handle, Unused alpha, Shape *, Unused x, Shape *filter, Unused w,
				Convolution *convolution, int algorithm, Unused workspace, size_t, Unused beta,
				Shape *output)
{
	return run(handle, pass(FORWARD, filter, convolution, output));
}

API int cudnnConvolutionBackwardData(Handle *handle, Unused alpha, Shape *filter, Unused w, Shape *output, Unused dy,
				     Convolution *convolution)
{
	return run(handle, pass(DATA_GRADIENT, filter, convolution, output));
}

API int cudnnConvolutionBackwardFilter(Handle *handle, Unused alpha, Shape *, Unused x, Shape *output, Unused dy,
				       Convolution *convolution, int algorithm, Unused workspace, size_t, Unused beta,
				       Shape *filter)
{
	return run(handle, pass(FILTER_GRADIENT, filter, convolution, output));
}

static int choose(const Convolution *convolution, int *found, Performance *best)
{
	*best = {.algorithm = 1, .is_deterministic = 1, .math_type = convolution->math_type};
	return give(found, 1);
}

// Without cudnn.benchmark, PyTorch asks for a guess, which costs nothing.
#define GUESS(name) \
	API int name(Handle *, Shape *, Shape *, Convolution *convolution, Shape *, int, int *found, \
		     Performance *best) \
	{ \
		return choose(convolution, found, best); \
	}
GUESS(cudnnGetConvolutionForwardAlgorithm_v7)
GUESS(cudnnGetConvolutionBackwardDataAlgorithm_v7)
GUESS(cudnnGetConvolutionBackwardFilterAlgorithm_v7)

// With it, cuDNN times every algorithm for each new shape, and blocks the host while it does (its API reference, on
// cudnnFindConvolutionForwardAlgorithmEx). Here the nth algorithm takes n times as long as the best.
static int try_all(Handle *handle, Work work, Convolution *convolution, int algorithms, int *found, Performance *best)
{
	int64_t best_ns = work.ns;
	for (int n = 1; n <= algorithms; n++) {
		work.ns = n * best_ns;
		if (run(handle, work) || cuStreamSynchronize(handle->stream))
			return EXECUTION_FAILED;
	}
	return choose(convolution, found, best);
}

API int cudnnFindConvolutionForwardAlgorithmEx(Handle *handle, Shape *, Unused x, Shape *filter, Unused w,
					       Convolution *convolution, Shape *output, Unused y,
					       int algorithms, int *found, Performance *best)
{
	Work work = pass(FORWARD, filter, convolution, output);
	return try_all(handle, work, convolution, algorithms, found, best);
}

API int cudnnFindConvolutionBackwardDataAlgorithmEx(Handle *handle, Shape *filter, Unused w, Shape *output, Unused dy,
						    Convolution *convolution, Shape *, Unused dx,
						    int algorithms, int *found, Performance *best)
{
	Work work = pass(DATA_GRADIENT, filter, convolution, output);
	return try_all(handle, work, convolution, algorithms, found, best);
}

API int cudnnFindConvolutionBackwardFilterAlgorithmEx(Handle *handle, Shape *, Unused x, Shape *output, Unused dy,
						      Convolution *convolution, Shape *filter, Unused dw,
						      int algorithms, int *found, Performance *best)
{
	Work work = pass(FILTER_GRADIENT, filter, convolution, output);
	return try_all(handle, work, convolution, algorithms, found, best);
}

#define NO_WORKSPACE(name) \
	API int name(Handle *, Shape *, Shape *, Convolution *, Shape *, int, size_t *bytes) { return give(bytes, 0); }
NO_WORKSPACE(cudnnGetConvolutionForwardWorkspaceSize)
NO_WORKSPACE(cudnnGetConvolutionBackwardDataWorkspaceSize)
NO_WORKSPACE(cudnnGetConvolutionBackwardFilterWorkspaceSize)

static int normalize(Handle *handle, const char *name, const Shape *input)
{
	constexpr unsigned THREADS = 256, ELEMENTS_PER_THREAD = 4;
	unsigned blocks = input->elements / (THREADS * ELEMENTS_PER_THREAD) + 1;
	return run(handle, ordinary_kernel(name, {blocks}, {THREADS}));
}

API int cudnnBatchNormalizationForwardInference(Handle *handle, int mode, Unused alpha, Unused beta, Shape *input)
{
	return normalize(handle, "cudnn::bn_fw_inf", input);
}

API int cudnnBatchNormalizationForwardTrainingEx(Handle *handle, int mode, int ops, Unused alpha, Unused beta,
						 Shape *input)
{
	return normalize(handle, "cudnn::bn_fw_tr", input);
}

API int cudnnBatchNormalizationBackwardEx(Handle *handle, int mode, int ops, Unused, Unused, Unused, Unused,
					  Shape *input)
{
	return normalize(handle, "cudnn::bn_bw", input);
}

API int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Handle *, int mode, int ops, Shape *x, Shape *z,
								 Shape *y, Shape *scale, Unused activation,
								 size_t *bytes)
{
	return give(bytes, 0);
}

API int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Handle *, int mode, int ops, Shape *x, Shape *y, Shape *dy,
							  Shape *dz, Shape *dx, Shape *scale, Unused activation,
							  size_t *bytes)
{
	return give(bytes, 0);
}

API int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Handle *, int mode, int ops, Unused activation, Shape *x,
							     size_t *bytes)
{
	return give(bytes, 0);
}
