//go:build linux && cgo

package main

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/tracer/trace"
)

var update = flag.Bool("update", false, "add what is new to testdata/promises")

type names map[string]bool

// wantKept holds names against a list that may only grow: -update adds to it, and never takes away.
func (now names) wantKept(t *testing.T, list string) {
	t.Helper()
	path, promised := filepath.Join("testdata", "promises", list+".txt"), names{}
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if promised[strings.TrimSpace(line)] = true; !now[strings.TrimSpace(line)] {
			t.Errorf("a release has this, so it must stay: %s", line)
		}
	}
	for name := range now {
		if !promised[name] && !*update {
			t.Errorf("%s is new; if it can be kept for ever, add it to %s with -update", name, path)
		}
	}
	if maps.Copy(promised, now); *update {
		if err := os.WriteFile(path, []byte(strings.Join(slices.Sorted(maps.Keys(promised)), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func (n names) addCommands(parent string, commands []*cli.Command) {
	for _, command := range commands {
		if command.Hidden {
			continue
		}
		n[parent+command.Name] = true
		for _, f := range command.Flags {
			for _, name := range slices.Concat(f.Names(), f.(cli.DocGenerationFlag).GetEnvVars()) {
				n[parent+command.Name+" "+name] = true
			}
		}
		n.addCommands(parent+command.Name+" ", command.Subcommands)
	}
}

func TestCommandsAndFlagsOnlyGrow(t *testing.T) {
	t.Parallel()
	n := names{}
	n.addCommands("", app.Commands)
	n.wantKept(t, "commands")
}

func (n names) addTags(path, tag string, kind reflect.Type) {
	for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	if kind.Kind() != reflect.Struct {
		return
	}
	for _, field := range reflect.VisibleFields(kind) {
		if name, _, _ := strings.Cut(field.Tag.Get(tag), ","); name != "" {
			n[path+"."+name] = true
			n.addTags(path+"."+name, tag, field.Type)
		}
	}
}

func TestColumnsAndManifestKeysOnlyGrow(t *testing.T) {
	t.Parallel()
	n := names{}
	for table := range reflect.TypeFor[trace.Rows]().Fields() {
		n.addTags(strings.ToLower(table.Name), "parquet", table.Type)
	}
	n.addTags("manifest", "json", reflect.TypeFor[trace.Manifest]())
	n.wantKept(t, "format")
}

func (n names) addKeys(path string, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			n.addKeys(path, item)
		}
	case map[string]any:
		for key, item := range value {
			// These have the manifest's keys, or differ from node to node.
			if n[path+"."+key] = true; !slices.Contains([]string{"hardware", "sources", "losses"}, key) {
				n.addKeys(path+"."+key, item)
			}
		}
	}
}

func TestJSONKeysOnlyGrow(t *testing.T) {
	t.Parallel()
	measured, _ := filepath.Abs("../../report/testdata/v1/measured")
	healthy, throttled, n := simulate(t).runDir(), simulate(t, "--scenario", "throttled").runDir(), names{}
	for _, args := range [][]string{
		{"report", measured}, {"report", throttled}, {"report", "--by", "job", healthy}, {"diff", healthy, throttled},
		{"check", "--baseline", healthy, healthy}, {"check", "--list", healthy}, {"doctor"},
	} {
		var value any
		readsJSON(t, &value, append(args, "--format", "json")...)
		n.addKeys(strings.Join(slices.DeleteFunc(args[:min(len(args), 2)], func(arg string) bool { return filepath.IsAbs(arg) || arg == "--baseline" }), " ")+" ", value)
	}
	n.wantKept(t, "json")
}
