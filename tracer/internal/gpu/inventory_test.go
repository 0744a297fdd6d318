//go:build linux

package gpu

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/tracertest"
	"github.com/gpuprof/gpuprof/tracer/wire"
)

// wantTopology checks the inventory that the stand-in in dir gives.
func wantTopology(t *testing.T, dir string) {
	t.Helper()
	linked := tracertest.Card{
		PCIAddress: "0009:1b:00.0", NVLinks: []string{"switch", "0000:11:00.0", "switch"},
		FabricState: 3, FabricClique: 7, FabricDomain: "000102030405060708090a0b0c0d0e0f",
	}
	gb10 := tracertest.Card{Fault: tracertest.Unified, ComputeCapability: "12.1", FabricState: 2}
	env, _ := tracertest.NVML(t, linked, splitCard(), gb10, tracertest.Card{Fault: tracertest.Lost})
	inventory := List(t.Context(), wire.Command(serveWith(env, dir)...))
	if len(inventory.Cards) != 4 || *inventory.Driver != "595.00" || inventory.Failure.What != "GPU 3" {
		t.Fatalf("inventory %+v", inventory)
	}
	for i, phrases := range [][]string{
		{
			`"pci_address":"0009:1b:00.0"`, `"memory_bytes":85899345920,"compute_capability":"9.0","power_limit_w":700,"default_power_limit_w":700,"max_sm_clock_mhz":1980,"gpm":true,"mig":false`,
			`"nvlinks":[{"peer":"switch","links":2},{"peer":"0000:11:00.0","links":1}]`,
			`"fabric":{"state":"completed","domain":"00010203-0405-0607-0809-0a0b0c0d0e0f","clique":7}`,
		},
		{`"mig":true`, `{"uuid":"MIG-ours","name":"Stand-in H100 MIG 1g.10gb","gpu_instance":7,"compute_instance":0,"memory_bytes":10737418240}`, `"fabric":null`},
		{`"memory_bytes":null,"compute_capability":"12.1","power_limit_w":null`, `"gpm":false`, `"nvlinks":[]`, `"state":"in progress","domain":null`},
		{`"profiled":false,"index":3,"uuid":null`},
	} {
		text, _ := json.Marshal(inventory.Cards[i])
		for _, phrase := range phrases {
			if !strings.Contains(string(text), phrase) {
				t.Errorf("no %s in %s", phrase, text)
			}
		}
	}
}

func TestInventory(t *testing.T) {
	t.Parallel()
	_, dir := tracertest.NVML(t)
	wantTopology(t, dir)
}

func TestInventoryGivesUpOnAHang(t *testing.T) {
	t.Parallel()
	command := serveWith(tracertest.NVML(t, withFault(tracertest.Stuck)))
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if inventory := List(ctx, wire.Command(command...)); len(inventory.Cards) > 0 || !strings.Contains(inventory.Failure.Why, "did not answer") {
		t.Errorf("inventory %+v", inventory)
	}
}
