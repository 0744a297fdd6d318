//go:build linux && cgo

package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gpuprof/gpuprof/tracer/node"
	"github.com/gpuprof/gpuprof/tracer/trace"
	"github.com/urfave/cli/v2"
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
	n := names{}
	n.addCommands("", newApp().Commands)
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

// signature leaves out the names of parameters, which may change.
func signature(expression ast.Expr) string {
	ast.Inspect(expression, func(node ast.Node) bool {
		if function, ok := node.(*ast.FuncType); ok {
			for _, list := range []*ast.FieldList{function.Params, function.Results} {
				for i := 0; list != nil && i < len(list.List); i++ {
					list.List = slices.Replace(list.List, i, i+1, slices.Repeat([]*ast.Field{{Type: list.List[i].Type}}, max(len(list.List[i].Names), 1))...)
				}
			}
		}
		return true
	})
	return types.ExprString(expression)
}

func (n names) addExports(pkg string, file *ast.File) {
	add := func(owner string, identifiers []*ast.Ident, detail string) {
		for _, identifier := range identifiers {
			if identifier.IsExported() && (owner == "" || ast.IsExported(owner)) {
				n[strings.TrimSpace(fmt.Sprintf("%s %s%s %s", pkg, owner, identifier, detail))] = true
			}
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			owner := ""
			if node.Recv != nil {
				owner = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*") + "."
			}
			add(owner, []*ast.Ident{node.Name}, signature(node.Type))
		case *ast.ValueSpec:
			add("", node.Names, "")
		case *ast.TypeSpec:
			add("", []*ast.Ident{node.Name}, "")
			if fields, ok := node.Type.(*ast.StructType); ok {
				for _, field := range fields.Fields.List {
					if field.Names == nil {
						embedded := types.ExprString(field.Type)
						field.Names = []*ast.Ident{ast.NewIdent(embedded[strings.LastIndexAny(embedded, "*.")+1:])}
					}
					add(node.Name.Name+".", field.Names, signature(field.Type))
				}
			}
		default:
			return true
		}
		return false
	})
}

func TestExportedGoNamesOnlyGrow(t *testing.T) {
	n := names{}
	err := fs.WalkDir(os.DirFS("../.."), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{"cmd", "internal", "testdata", ".git"}, entry.Name()) && entry.IsDir() {
			return fs.SkipDir
		} else if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+path, nil, 0)
		if err == nil {
			n.addExports(filepath.Dir(path), file)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	// These are aliases of internal types.
	for name, kind := range map[string]reflect.Type{"Capability": reflect.TypeFor[node.Capability](), "Bench": reflect.TypeFor[node.Bench]()} {
		for field := range kind.Fields() {
			n[fmt.Sprintf("tracer/node %s.%s %s", name, field.Name, field.Type)] = true
		}
	}
	n.wantKept(t, "go")
}
