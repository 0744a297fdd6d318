// trainer MS STEPS waits, and then trains on the stand-in PyTorch. Every third
// backward pass throws, and the loop catches that and goes on.
#include "torch.h"

#include <cstdlib>
#include <stdexcept>
#include <unistd.h>

using namespace torch::autograd;

static void spend(const std::string &name, int us)
{
	auto range = profiler::record_function_enter_new(name);
	usleep(us);
	profiler::leave(range);
}

int main(int, char **argv)
{
	usleep(atoi(argv[1]) * 1000);
	for (int step = 0; step < atoi(argv[2]); step++) {
		spend("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 3000);
		spend("the user's own range", 4000);
		try {
			Engine().execute(step % 3 == 2);
		} catch (const std::runtime_error &) {
		}
		spend("Optimizer.step#SGD.step", 2000);
	}
}
