// A stand-in for libtorch_cpu.so.
#include "torch.h"

#include <stdexcept>
#include <unistd.h>

namespace torch::autograd {
void Engine::execute(bool fail)
{
	usleep(1000);
	if (fail)
		throw std::runtime_error("out of memory");
}

namespace profiler {
Range record_function_enter_new(const std::string &) { return {}; }
__attribute__((noipa)) static void record_function_exit_new(Range &range) { range = {}; }
void leave(Range &range) { record_function_exit_new(range); }
} // namespace profiler
} // namespace torch::autograd
