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
)

const module = "github.com/gpuprof/gpuprof/"

// source reads the module's types as text, since reflection has no comments and cannot reach internal packages.
type source struct {
	root     string
	files    *token.FileSet
	parsed   map[string]bool
	declared map[string]goType
	// asText has the types with a MarshalText method.
	asText   map[string]bool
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

func newSource(root string) *source {
	return &source{
		root:     root,
		files:    token.NewFileSet(),
		parsed:   map[string]bool{},
		declared: map[string]goType{},
		asText:   map[string]bool{},
	}
}

func (s *source) complain(format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf(format, args...))
}

func (s *source) parse(dir string) {
	if s.parsed[dir] {
		return
	}
	s.parsed[dir] = true
	paths, _ := filepath.Glob(filepath.Join(s.root, dir, "*.go"))
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(s.files, path, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			s.problems = append(s.problems, err)
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.TypeSpec:
				name := dir + "." + node.Name.Name
				s.declared[name] = goType{node.Type, name, dir, file}
			case *ast.FuncDecl:
				if node.Recv != nil && node.Name.Name == "MarshalText" {
					s.asText[dir+"."+types.ExprString(node.Recv.List[0].Type)] = true
				}
				return false
			}
			return true
		})
	}
}

// find gives the declaration of a name such as tracer/trace.Step. Its expr is nil if there is none.
func (s *source) find(name string) goType {
	dir, _, _ := strings.Cut(name, ".")
	s.parse(dir)
	return s.declared[name]
}

// resolve follows the module's own names to what they stand for. Others, such as int64 and time.Time, stay.
func (s *source) resolve(t goType) goType {
	var found goType
	switch expr := t.expr.(type) {
	case *ast.Ident:
		found = s.find(t.dir + "." + expr.Name)
	case *ast.SelectorExpr:
		for _, spec := range t.file.Imports {
			dir, isOurs := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if isOurs && path.Base(dir) == types.ExprString(expr.X) {
				found = s.find(dir + "." + expr.Sel.Name)
			}
		}
	}
	switch {
	case found.expr == nil:
		return t
	case s.asText[found.name]:
		return t.part(ast.NewIdent("string"))
	}
	return s.resolve(found)
}

// followsBlankLine is true of a field that is set apart from the one before.
func (s *source) followsBlankLine(field, before *ast.Field) bool {
	return s.files.Position(field.Pos()).Line > s.files.Position(before.End()).Line+1
}
