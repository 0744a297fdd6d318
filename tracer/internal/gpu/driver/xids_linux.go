package driver

import (
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// maxXids bounds the events taken at a time, since a failing card can flood.
const maxXids = 64

// xids is the event set through which the driver reports its errors.
type xids struct {
	set nvml.EventSet
	// registered has the outcome for each card, by index.
	registered map[int]error
}

// cardXids holds a card's Xids until its next sample, or why it cannot have any.
type cardXids struct {
	codes []string
	err   error
}

func (x *xids) watch(c *card) {
	if _, tried := x.registered[c.Index]; !tried {
		x.registered[c.Index] = x.register(c.whole)
	}
	c.xids.err = x.registered[c.Index]
}

func (x *xids) register(whole nvml.Device) error {
	if x.set == nil {
		set, err := result(nvml.EventSetCreate())
		if err != nil {
			return err
		}
		x.set = set
	}
	return check(whole.RegisterEvents(nvml.EventTypeXidCriticalError, x.set))
}

// collect hands out the events that have come, without waiting for any.
func (x *xids) collect(cards []*card) {
	for n := 0; x.set != nil && n < maxXids; n++ {
		event, code := x.set.Wait(0)
		if code == nvml.ERROR_FUNCTION_NOT_FOUND {
			for index := range x.registered {
				x.registered[index] = errOldDriver
			}
		}
		if code != nvml.SUCCESS {
			return
		}
		name := strconv.FormatUint(event.EventData, 10)
		for _, c := range cards {
			if c.since != 0 && c.suffered(event) && !slices.Contains(c.xids.codes, name) {
				c.xids.codes = append(c.xids.codes, name)
			}
		}
	}
}

func (c *card) suffered(event nvml.EventData) bool {
	const unattributed = 0xFFFFFFFF
	i := c.Instance
	// An error of the whole card is every instance's, and is the only kind that an unprivileged caller hears of.
	isWholeCards := i == nil || event.GpuInstanceId == unattributed
	return c.whole == event.Device && (isWholeCards || event.GpuInstanceId == uint32(i.GPUInstance) &&
		(event.ComputeInstanceId == uint32(i.ComputeInstance) || event.ComputeInstanceId == unattributed))
}

func takeXids(c *card, r *row) error {
	if c.xids.err != nil {
		return c.xids.err
	}
	// The silence of a lost card does not mean that all is well.
	if _, err := result(c.whole.GetUUID()); err != nil && len(c.xids.codes) == 0 {
		return err
	}
	r.Xids, c.xids.codes = new(strings.Join(c.xids.codes, ",")), nil
	return nil
}
