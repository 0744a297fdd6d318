//go:build linux

package gpu

import (
	"context"
	"fmt"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/gpu/driver"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// listTimeout is short of the sampler's, since someone is waiting.
const listTimeout = 20 * time.Second

// Inventory is what NVML says of the node's cards. It leaves out what sysfs
// knows: NUMANode and NearestNIC.
type Inventory struct {
	Driver *string
	// Cards has no more than the Index of one that does not answer.
	Cards []trace.Accelerator
	// Failure is why NVML gave no cards, or not all of them.
	Failure *trace.Unmeasured
}

// List asks NVML for its cards, through a helper of its own.
func List(ctx context.Context, start wire.Starter) Inventory {
	server := newSupervisor(start, listTimeout, listTimeout)
	defer server.helper.Close()
	reply, err := server.ask(ctx, driver.Request{Inventory: true})
	if err != nil && ctx.Err() != nil {
		err = driver.NewReason("NVML did not answer in time", driver.CheckCard)
	}
	if err != nil {
		return Inventory{Failure: new(driver.Explain(driver.Everything, err))}
	}
	return inventoryOf(reply, server.avoided)
}

func inventoryOf(reply *driver.Reply, avoided map[int]error) Inventory {
	inventory := Inventory{Driver: reply.Driver, Cards: reply.Inventory}
	for _, device := range reply.Devices {
		if device.Problem != nil && inventory.Failure == nil {
			err := avoided[device.Index]
			if err == nil {
				err = *device.Problem
			}
			inventory.Failure = new(driver.Explain(fmt.Sprintf("GPU %d", device.Index), err))
		}
	}
	return inventory
}
