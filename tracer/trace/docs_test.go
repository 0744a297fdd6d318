package trace_test

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

// documented maps the names in the first column of a section's table to the second column.
func documented(t *testing.T, heading string) map[string]string {
	return documentedIn(t, "format.md", heading)
}

func documentedIn(t *testing.T, name, heading string) map[string]string {
	page, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	entries := map[string]string{}
	for line := range strings.Lines(section) {
		if strings.HasPrefix(line, "| `") {
			cells := strings.Split(line, "|")
			for name := range strings.SplitSeq(cells[1], ",") {
				entries[strings.Trim(name, " `")] = strings.TrimSpace(cells[2])
			}
		}
	}
	return entries
}

var duckDBTypes = map[string]string{
	"string": "VARCHAR", "int32": "INTEGER", "int64": "BIGINT", "float64": "DOUBLE", "bool": "BOOLEAN",
	"time.Time": "TIMESTAMPTZ", "[]int64": "BIGINT[]", "[]string": "VARCHAR[]",
}

func TestEveryColumnIsDocumented(t *testing.T) {
	common := documented(t, "Common columns")
	for table := range reflect.TypeFor[trace.Rows]().Fields() {
		name, row := strings.ToLower(table.Name), table.Type.Elem()
		own := documented(t, name)
		for _, field := range reflect.VisibleFields(row) {
			if field.Anonymous {
				continue
			}
			column, _, _ := strings.Cut(field.Tag.Get("parquet"), ",")
			goType, nullable := strings.CutPrefix(field.Type.String(), "*")
			want := duckDBTypes[goType]
			if nullable {
				want += "?"
			}
			if got := common[column] + own[column]; got == "" || got != want {
				t.Errorf("docs/format.md should list %s.%s as %s, and has %q", name, column, want, got)
			}
			delete(own, column)
		}
		if len(own) > 0 {
			t.Errorf("docs/format.md lists columns that %s lacks: %v", name, own)
		}
	}
}

func jsonKeys(prefix string, of reflect.Type) (keys []string) {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct {
		return nil
	}
	for field := range of.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() {
			keys = append(append(keys, prefix+name), jsonKeys(prefix+name+".", field.Type)...)
		}
	}
	return keys
}

func TestEveryManifestKeyIsDocumented(t *testing.T) {
	keys := documented(t, "Manifest")
	for key := range documentedIn(t, "doctor.md", "Hardware") {
		keys["hardware."+key] = ""
	}
	for key := range documented(t, "Progress") {
		keys["ranks."+key], keys["hang.ranks."+key], keys["hang.absent."+key] = "", "", ""
		keys["starting."+key] = ""
	}
	for key := range documented(t, "A group of stacks") {
		keys["stacks.groups."+key], keys["hang.stacks."+key] = "", ""
	}
	got := slices.Sorted(maps.Keys(keys))
	want := slices.Sorted(slices.Values(jsonKeys("", reflect.TypeFor[trace.Manifest]())))
	if !slices.Equal(got, want) {
		t.Errorf("docs/format.md and docs/doctor.md list\n%v\nand a manifest has\n%v", got, want)
	}
}
