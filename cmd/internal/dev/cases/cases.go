package cases

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"sync"
)

// Case is one entry of cases.json.
type Case struct {
	Job, Python, Later          string
	Basis, Twin                 string
	TwinArgs                    []string `json:"twin_args"`
	Args, Torchrun, Flags, Ways []string
	Ranks                       int
	Env                         map[string]string
	OnHang                      string `json:"on_hang"`
	Answer                      Answer
	Details                     map[string]Answer
}

// HasAnswer says whether anything is known to be right of a way.
func (c Case) HasAnswer(way string) bool { return len(c.Answer)+len(c.Details[way]) > 0 }

// The ways in which a case is recorded.
const (
	User = "user"
	Root = "root"
	EBPF = "ebpf"
)

//go:embed cases.json
var listed []byte

// All gives the cases by name.
var All = sync.OnceValue(func() (all map[string]Case) {
	decoder := json.NewDecoder(bytes.NewReader(listed))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&all); err != nil {
		panic("cases.json: " + err.Error())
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
