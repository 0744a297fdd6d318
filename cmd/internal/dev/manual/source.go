package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
)

const module = "github.com/gpuprof/gpuprof/"

// source reads the module's types as text, since reflection has no comments and cannot reach internal packages.
type source struct {
	root  string
	files token.FileSet
	// declared has the types of each directory that has been read.
	declared map[string]map[string]goType
	problems []error
}

// goType is a type as one file writes it.
type goType struct {
	expr ast.Expr
	// name is such as tracer/trace.Step, or empty if it has none.
	name string
	dir  string
	file *ast.File
}

// part gives a type that is written within this one.
func (t goType) part(expr ast.Expr) goType {
	return goType{expr: expr, dir: t.dir, file: t.file}
}

func (s *source) complain(format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf(format, args...))
}

func (s *source) parse(dir string) map[string]goType {
	declared, asText := map[string]goType{}, map[string]goType{}
	paths, _ := filepath.Glob(filepath.Join(s.root, dir, "*.go"))
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(&s.files, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			s.problems = append(s.problems, err)
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.TypeSpec:
				declared[node.Name.Name] = goType{node.Type, dir + "." + node.Name.Name, dir, file}
			case *ast.FuncDecl:
				if node.Recv != nil && node.Name.Name == "MarshalText" {
					asText[types.ExprString(node.Recv.List[0].Type)] = goType{ast.NewIdent("string"), "", dir, file}
				}
				return false
			}
			return true
		})
	}
	return lo.Assign(declared, asText)
}

// find gives the declaration of a type. Its expr is nil if there is none.
func (s *source) find(dir, name string) goType {
	if s.declared[dir] == nil {
		s.declared[dir] = s.parse(dir)
	}
	return s.declared[dir][name]
}

// resolve follows the module's own names to what they stand for. Others, such as int64 and time.Time, stay.
func (s *source) resolve(t goType) goType {
	var found goType
	switch expr := t.expr.(type) {
	case *ast.Ident:
		found = s.find(t.dir, expr.Name)
	case *ast.SelectorExpr:
		for _, spec := range t.file.Imports {
			dir, isOurs := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if isOurs && path.Base(dir) == types.ExprString(expr.X) {
				found = s.find(dir, expr.Sel.Name)
			}
		}
	}
	if found.expr == nil {
		return t
	}
	return s.resolve(found)
}

// followsBlankLine is true of a field that is set apart from the one before.
func (s *source) followsBlankLine(field, before *ast.Field) bool {
	return s.files.Position(field.Pos()).Line > s.files.Position(before.End()).Line+1
}
