package event

import "strings"

// torchRanges are the ranges that the probes, too, take for phases.
var torchRanges = []struct {
	prefix   string
	activity Activity
}{
	{"enumerate(DataLoader)#", Fetch},
	{"Optimizer.step#", Optimizer},
	{"Optimizer.zero_grad#", ZeroGrad},
	{"DistributedDataParallel.forward", Forward},
}

// OfRange gives the activity that one of PyTorch's ranges marks, or else Named.
func OfRange(name string) Activity {
	for _, r := range torchRanges {
		if strings.HasPrefix(name, r.prefix) {
			return r.activity
		}
	}
	return Named
}
