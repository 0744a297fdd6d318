package main

import (
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
)

// typeNames has DuckDB's name for each Go type, and JSON's.
var typeNames = map[string]map[string]string{
	"parquet": {
		"string": "VARCHAR", "bool": "BOOLEAN", "time.Time": "TIMESTAMPTZ",
		"int32": "INTEGER", "int64": "BIGINT", "float64": "DOUBLE",
	},
	"json": {
		"string": "string", "bool": "boolean", "time.Time": "time",
		"int": "number", "int32": "number", "int64": "number", "float64": "number",
	},
}

// table lists one struct's columns or keys, whichever its tag is for.
type table struct {
	*source
	sections  map[string]section
	page, tag string
	rows      []*row
}

// addFields lists a struct's fields. holder is the row of the key that holds it, whose comment may name them.
func (t *table) addFields(of goType, prefix string, holder *row) {
	fields, isStruct := of.expr.(*ast.StructType)
	if !isStruct {
		t.complain("cannot list the fields of %s", types.ExprString(of.expr))
		return
	}
	current, inGroup := holder, false
	for i, field := range fields.Fields.List {
		if field.Doc != nil {
			current = &row{comment: strings.Join(strings.Fields(field.Doc.Text()), " ")}
			inGroup = strings.HasPrefix(current.comment, "These ")
			t.rows = append(t.rows, current)
		} else if i > 0 && t.followsBlankLine(field, fields.Fields.List[i-1]) {
			inGroup = false
		}
		if len(field.Names) == 0 {
			t.addEmbedded(t.resolve(of.part(field.Type)), prefix, current)
		}
		for _, name := range field.Names {
			key, _, _ := strings.Cut(tagOf(field).Get(t.tag), ",")
			if !name.IsExported() || key == "-" {
				continue
			}
			if key == "" || !inGroup && !current.mentions(name.Name, key) {
				t.complain("%s.%s needs a %s tag, and a comment that names it", of.name, name.Name, t.tag)
				continue
			}
			_, isPointer := field.Type.(*ast.StarExpr)
			typeName, inner := t.describe(of.part(field.Type))
			shown := "`" + prefix + key + "`"
			if isPointer || tagOf(field).Get("null") != "" {
				shown += "?"
			}
			current.entries = append(current.entries, entry{name.Name, shown, prefix, key, typeName})
			if inner.expr != nil {
				anyName := strings.Repeat("*.", strings.Count(typeName, "{"))
				t.addFields(inner, prefix+key+"."+anyName, current)
			}
		}
	}
}

func (t *table) addEmbedded(embedded goType, prefix string, holder *row) {
	if section, isListed := t.sections[embedded.name]; isListed {
		t.rows = append(t.rows, &row{includes: section.link(t.page), prefix: prefix})
	} else {
		t.addFields(embedded, prefix, holder)
	}
}

// describe names a type. inner is the struct in it, if that has no table of its own.
func (t *table) describe(of goType) (name string, inner goType) {
	of = t.resolve(of)
	switch expr := of.expr.(type) {
	case *ast.StarExpr:
		return t.describe(of.part(expr.X))
	case *ast.ArrayType:
		name, inner = t.describe(of.part(expr.Elt))
		return name + "[]", inner
	case *ast.MapType:
		name, inner = t.describe(of.part(expr.Value))
		return "{" + name + "}", inner
	case *ast.StructType:
		if section, isListed := t.sections[of.name]; isListed {
			return section.link(t.page), goType{}
		}
		return "object", of
	}
	name, isKnown := typeNames[t.tag][types.ExprString(of.expr)]
	if !isKnown {
		t.complain("typeNames has no %s name for %s", t.tag, types.ExprString(of.expr))
	}
	return name, goType{}
}

func tagOf(field *ast.Field) reflect.StructTag {
	if field.Tag == nil {
		return ""
	}
	return reflect.StructTag(strings.Trim(field.Tag.Value, "`"))
}

func (t *table) String() string {
	lines, write := []string{"Key | Meaning", "--- | ---"}, (*row).asKeys
	if t.tag == "parquet" {
		lines, write = []string{"Column | Type | Meaning", "--- | --- | ---"}, (*row).asColumns
	}
	// A comment on a field that is not written out leaves an empty row.
	for _, r := range slices.DeleteFunc(t.rows, (*row).isEmpty) {
		lines = append(lines, write(r))
	}
	return strings.Join(lines, "\n") + "\n"
}
