package cases

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"sync"

	"github.com/samber/lo"
)

// Case is one entry of a JSON file here.
type Case struct {
	Job, Python, Later          string
	Basis, Twin                 string
	TwinArgs                    []string `json:"twin_args"`
	Args, Torchrun, Flags, Ways []string
	TwinAnswer                  Answer `json:"twin_answer"`
	Ranks                       int
	Env                         map[string]string
	OnHang                      string `json:"on_hang"`
	Answer                      Answer
	Details                     map[string]Answer
}

// HasTwin says whether the job is also recorded with its finding's advice applied.
func (c Case) HasTwin() bool { return c.Basis != "" || c.TwinAnswer != nil }

// HasAnswer says whether anything is known to be right of a way.
func (c Case) HasAnswer(way string) bool { return len(c.Answer)+len(c.Details[way]) > 0 }

// The ways in which a case is recorded.
const (
	User = "user"
	Root = "root"
	EBPF = "ebpf"
)

//go:embed *.json
var lists embed.FS

// All gives the cases by name.
var All = sync.OnceValue(func() (all map[string]Case) {
	for _, file := range lo.Must(lists.ReadDir(".")) {
		decoder := json.NewDecoder(bytes.NewReader(lo.Must(lists.ReadFile(file.Name()))))
		decoder.DisallowUnknownFields()
		var listed map[string]Case
		lo.Must0(decoder.Decode(&listed), file.Name())
		// Two cases of one name would share their fixtures.
		lo.Must0(!lo.Some(lo.Keys(all), lo.Keys(listed)), file.Name()+" repeats the name of a case")
		all = lo.Assign(all, listed)
	}
	for name, c := range all {
		if c.Ways == nil {
			c.Ways = []string{User, Root}
		}
		if c.Args == nil {
			c.Args = []string{name}
		}
		c.Python = cmp.Or(c.Python, "TORCH")
		all[name] = c
	}
	return all
})
