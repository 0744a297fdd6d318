//go:build linux

package driver

import (
	"reflect"
	"slices"
	"testing"
)

func TestEveryColumnSaysWhereItComesFrom(t *testing.T) {
	setElsewhere := []string{"Name", "WorkSource", "WorkIntervalNS", "RemapState", "OtherProcesses"}
	for column := range reflect.TypeFor[row]().Fields() {
		if column.Type.Kind() != reflect.Pointer || slices.Contains(setElsewhere, column.Name) {
			continue
		}
		at := slices.IndexFunc(metrics, func(m metric) bool { return m.field == column.Index[0] })
		if at < 0 || metrics[at].Name == "" || metrics[at].read == nil && metrics[at].fill == nil {
			t.Errorf("trace.GPU.%s needs a label tag, and a from tag that originOf knows", column.Name)
		}
	}
}
