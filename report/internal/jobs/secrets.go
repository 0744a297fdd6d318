package jobs

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/redact"
)

// redactNames is for rows that have been read, in which older releases kept secrets.
func redactNames(rows []Health) []Health {
	// There may be millions of rows, with far fewer names.
	known := map[string]*string{}
	for i := range rows {
		if name := rows[i].Name; name != nil {
			if known[*name] == nil {
				known[*name] = redact.Optional(name)
			}
			rows[i].Name = known[*name]
		}
	}
	return rows
}

// redactRows is the same for whole rows, which have their reports.
func redactRows(rows []Row) []Row {
	for i := range rows {
		r := &rows[i]
		r.Name = redact.Optional(r.Name)
		if r.ReportText != nil {
			r.ReportText = new(redact.Report(*r.ReportText))
		}
		if r.ReportJSON != nil {
			r.ReportJSON = new(redactJSON(*r.ReportJSON))
		}
	}
	return rows
}

const jsonString = `"(?:[^"\\]|\\.)*"`

var commandOrString = regexp.MustCompile(`"command":\[(?:` + jsonString + `,?)*\]|` + jsonString)

// redactJSON takes a compact report of any release, and leaves its keys, their order and its numbers as they are.
func redactJSON(report string) string {
	return commandOrString.ReplaceAllStringFunc(report, func(found string) string {
		list, isCommand := strings.CutPrefix(found, `"command":`)
		list = lo.Ternary(isCommand, list, "["+found+"]")
		var words []string
		if json.Unmarshal([]byte(list), &words) != nil {
			return found
		}
		clean := redact.Command(words)
		if slices.Equal(clean, words) {
			return found
		}
		encoded, _ := json.Marshal(clean) // Strings always encode.
		if isCommand {
			return `"command":` + string(encoded)
		}
		return string(encoded[1 : len(encoded)-1])
	})
}
