package cases

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Answer maps paths in a JSON report to what must be there. answers.py describes its form, and is this file's twin
// for machines with no Go.
type Answer map[string]any

// Differences gives a line for each part of the answer that a decoded report does not give.
func (a Answer) Differences(report any) (lines []string) {
	for _, path := range slices.Sorted(maps.Keys(a)) {
		if got := LookUp(report, path); !fits(got, a[path]) {
			lines = append(lines, fmt.Sprintf("%s is %.300s, want %v", path, fmt.Sprint(got), a[path]))
		}
	}
	return lines
}

// LookUp gives what is at a path in decoded JSON, or nil.
func LookUp(value any, path string) any {
	if path == "" {
		return value
	}
	part, rest, _ := strings.Cut(path, ".")
	if object, isObject := value.(map[string]any); isObject {
		return LookUp(object[part], rest)
	}
	list, isList := value.([]any)
	switch {
	case !isList:
		return nil
	case part == "#":
		return float64(len(list))
	case part == "*":
		all := make([]any, len(list))
		for index, item := range list {
			all[index] = LookUp(item, rest)
		}
		return all
	}
	key, wanted, _ := strings.Cut(part, "=")
	for index, item := range list {
		if part == strconv.Itoa(index) || wanted != "" && LookUp(item, key) == wanted {
			return LookUp(item, rest)
		}
	}
	return nil
}

func fits(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		for condition, operand := range want {
			if !meets(got, condition, operand) {
				return false
			}
		}
		return true
	case []any:
		list, isList := got.([]any)
		return isList && slices.EqualFunc(list, want, fits)
	}
	return got == want
}

func meets(got any, condition string, operand any) bool {
	number, isNumber := got.(float64)
	text, isText := got.(string)
	list, isList := got.([]any)
	switch condition {
	case "min":
		return isNumber && number >= operand.(float64)
	case "max":
		return isNumber && number <= operand.(float64)
	case "has", "lacks":
		return (isText || isList) && !slices.ContainsFunc(operand.([]any), func(each any) bool {
			isThere := isText && strings.Contains(text, each.(string)) || slices.Contains(list, each)
			return isThere != (condition == "has")
		})
	}
	return false
}
