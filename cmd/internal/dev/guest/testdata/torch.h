// As much of PyTorch as the marks need, under its real mangled names.
#pragma once
#include <string>

namespace torch::autograd {
struct Engine {
	// Takes a millisecond, and then throws if told to.
	void execute(bool fail);
};
namespace profiler {
// Returned through memory, so that the name is the second argument, as in PyTorch.
struct Range {
	long unused[4];
};
Range record_function_enter_new(const std::string &name);
void leave(Range &);
} // namespace profiler
} // namespace torch::autograd
