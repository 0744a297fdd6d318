// Package doctor gathers what several nodes say of themselves, compares them, and writes the result.
package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"

	"github.com/samber/lo"

	"github.com/gpuprof/gpuprof/tracer/node"
)

const (
	formatVersion = 1
	// atOnce keeps within the ten new connections that a jump host's sshd takes by default.
	atOnce = 10
)

// Survey is the output of `gpuprof doctor`.
type Survey struct {
	// FormatVersion is this output's version, which is 1.
	FormatVersion int `json:"format_version"`
	// Nodes lists the nodes that were examined, this one first.
	Nodes []Node `json:"nodes"`
	// Failures lists the "name" of each node that was not examined, with "why" and a "remedy".
	Failures []Failure `json:"failures"`
	// Differences lists each thing ("what") on which nodes differ, with the "groups" of "nodes" that share a "value".
	// The texts are for people.
	Differences []Difference `json:"differences"`
}

// Node is one that answered. Name is as given to ssh, or else its host name.
type Node struct {
	// Name is the name given to "--ssh", or else the node's own.
	Name string `json:"name"`
	node.Report
}

// Failure is a host that did not.
type Failure struct {
	Name   string `json:"name"`
	Why    string `json:"why"`
	Remedy string `json:"remedy"`
}

// Gather asks each host, and compares them with each other and with local, if there is one.
func Gather(ctx context.Context, local *node.Report, hosts []string, request Request) Survey {
	reports, failures := make([]node.Report, len(hosts)), make([]*Failure, len(hosts))
	var asking sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	for i, host := range hosts {
		turns <- struct{}{}
		asking.Go(func() {
			reports[i], failures[i] = ask(ctx, host, request)
			<-turns
		})
	}
	asking.Wait()

	survey := Survey{FormatVersion: formatVersion, Nodes: []Node{}, Failures: []Failure{}}
	if local != nil {
		name := lo.Ternary(slices.Contains(hosts, local.Host), local.Host+" (here)", local.Host)
		survey.Nodes = append(survey.Nodes, Node{name, *local})
	}
	for i, host := range hosts {
		if failures[i] != nil {
			survey.Failures = append(survey.Failures, *failures[i])
		} else {
			survey.Nodes = append(survey.Nodes, Node{host, reports[i]})
		}
	}
	survey.Differences = compare(survey.Nodes)
	return survey
}

// WriteJSON escapes, beyond what JSON requires, all that a terminal could act on.
func (s Survey) WriteJSON(w io.Writer) error {
	var plain, safe strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(s); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}
