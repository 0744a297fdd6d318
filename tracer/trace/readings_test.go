package trace

import (
	"reflect"
	"slices"
	"testing"
	"time"
)

func TestEachReadingComesWithItsOwnField(t *testing.T) {
	var r Readings
	for name, field := range r.EachReading() {
		*field = new(int64(len(name)))
	}
	for field, value := range reflect.ValueOf(r).Fields() {
		if name := field.Tag.Get("parquet"); value.IsNil() || value.Elem().Int() != int64(len(name)) {
			t.Errorf("%s was not set as %q", field.Name, name)
		}
	}
	if *r.GPULagNS != int64(len(GPULag)) {
		t.Errorf("GPULag, %q, is not the name of its column", GPULag)
	}
}

func TestEachPhaseHasItsColumnOnBothClocks(t *testing.T) {
	var s Step
	columns := map[*int64]string{}
	for field, value := range reflect.ValueOf(&s).Elem().Fields() {
		if column, ok := value.Addr().Interface().(**int64); ok {
			*column = new(int64)
			columns[*column] = field.Tag.Get("parquet")
		}
	}
	if !slices.EqualFunc(s.Phases(), s.DevicePhases(), func(host, device Phase) bool {
		return device.Name == host.Name && columns[host.NS] == host.Name+"_ns" &&
			columns[device.NS] == DevicePrefix+host.Name+"_ns"
	}) {
		t.Errorf("%v and %v do not match %v", s.Phases(), s.DevicePhases(), columns)
	}
}

func TestAStepIsOnTheGPUsClockIfItHasThat(t *testing.T) {
	s := Step{Start: time.Unix(0, 100), DurationNS: 5}
	if start, ok := s.DeviceStart(); ok || !start.Equal(s.Start) || s.TimeNS() != 5 {
		t.Errorf("on the host, it took %d from %v", s.TimeNS(), start)
	}
	s.DeviceDurationNS, s.GPULagNS = new(int64(90)), new(int64(115))
	if start, ok := s.DeviceStart(); !ok || start.UnixNano() != 130 || s.TimeNS() != 90 {
		t.Errorf("on the GPU, it took %d from %v", s.TimeNS(), start)
	}
}
