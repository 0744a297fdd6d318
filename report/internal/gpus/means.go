package gpus

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/stats"
	"github.com/gpuprof/gpuprof/tracer/trace"
)

// mean is a column of the gpu table whose mean goes in the report's field of the same name.
type mean struct {
	name           string
	inRow, inModel int
}

type means []mean

// The work figures are apart because their readings may cover longer times than the rest.
var gauges, workFigures = taggedMeans("mean"), taggedMeans("work")

func taggedMeans(tag string) (all means) {
	for column := range reflect.TypeFor[trace.GPU]().Fields() {
		if field, found := reflect.TypeFor[model.GPU]().FieldByName(column.Name); found && column.Tag.Get("report") == tag {
			all = append(all, mean{column.Name, column.Index[0], field.Index[0]})
		}
	}
	return all
}

func (all means) index(name string) int {
	return slices.IndexFunc(all, func(m mean) bool { return m.name == name })
}

func (all means) appendValues(values []*float64, row *trace.GPU) []*float64 {
	for _, m := range all {
		values = append(values, reflect.ValueOf(row).Elem().Field(m.inRow).Interface().(*float64))
	}
	return values
}

func (all means) set(g *model.GPU, value func(index int) *float64) {
	for i, m := range all {
		reflect.ValueOf(g).Elem().Field(m.inModel).Set(reflect.ValueOf(value(i)))
	}
}

// Gauge is a card as a table shows it: with its means and its peak of memory, or as of its latest sample.
type Gauge struct {
	model.GPU
	MemoryBytes *int64
	// Throttle has the reasons, with commas between.
	Throttle string
}

// Overall is a card over the run.
func Overall(g model.GPU) Gauge {
	return Gauge{g, g.MemoryPeakBytes, strings.Join(slices.Sorted(maps.Keys(g.Throttled)), ",")}
}

// Latest is a card as of a sample, which may be empty.
func Latest(g model.GPU, sample trace.GPU) Gauge {
	sample.PowerLimitW = cmp.Or(sample.PowerLimitW, g.PowerLimitW)
	for _, all := range []means{gauges, workFigures} {
		values := all.appendValues(nil, &sample)
		all.set(&g, func(i int) *float64 { return stats.Finite(values[i]) })
	}
	if sample.ThrottleReasons == nil {
		g.Throttled = nil
	}
	return Gauge{g, sample.MemoryUsedBytes, ptr.Deref(sample.ThrottleReasons, "")}
}
