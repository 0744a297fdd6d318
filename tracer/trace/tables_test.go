package trace

import (
	"reflect"
	"strings"
	"testing"
)

func TestEveryFieldOfRowsIsOneTable(t *testing.T) {
	for field := range reflect.TypeFor[Rows]().Fields() {
		var rows Rows
		reflect.ValueOf(&rows).Elem().FieldByIndex(field.Index).Set(reflect.MakeSlice(field.Type, 1, 1))
		var names []string
		for _, table := range Tables {
			if table.Count(&rows) == 1 && table.Every > 0 && table.GroupRows > 0 && table.SealBytes > 0 {
				names = append(names, table.Name)
			}
		}
		if len(names) != 1 || names[0] != strings.ToLower(field.Name) {
			t.Errorf("Rows.%s needs one entry in Tables, with a policy; it has %q", field.Name, names)
		}
	}
}
