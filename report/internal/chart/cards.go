package chart

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gpuprof/gpuprof/report/internal/model"
	"github.com/gpuprof/gpuprof/report/internal/units"
)

// CardMap has a square for each card.
type CardMap struct {
	Nodes []node
	// IsCurrent says that the figures are the latest, and not means.
	IsDense, IsCurrent bool
}

// node is a row of that map. Only a served page has a Link.
type node struct {
	Host, Link string
	Cards      []card
}

// card is a square of that map.
type card struct {
	Label, Name string
	// Trouble stands out whatever the figures are. A slow card is busier than the rest, since they wait for it.
	Trouble    string
	Work, Busy level
}

type level struct{ Class, Text string }

func levelOf(pct *float64) level {
	if pct == nil {
		return level{"none", units.Dash}
	}
	return level{"level" + strconv.Itoa(min(max(int(*pct/10), 0), 9)), units.Percent(*pct)}
}

// Cards is empty for a run with none.
func Cards(r *model.Report) CardMap {
	var all []node
	for _, g := range r.GPUs {
		if len(all) == 0 || all[len(all)-1].Host != g.Host {
			all = append(all, node{Host: g.Host})
		}
		c := card{
			Label: "no rank", Name: cardLabel(g) + " on " + g.Host, Trouble: cardTrouble(g, r.Findings),
			Work: levelOf(g.SMActivePct), Busy: levelOf(g.BusyPct),
		}
		if len(g.Ranks) > 0 {
			c.Label = "rank " + units.RankList(g.Ranks)
			c.Name += " (" + g.UUID + ")"
		}
		all[len(all)-1].Cards = append(all[len(all)-1].Cards, c)
	}
	return CardMap{Nodes: all, IsDense: len(r.GPUs) > 64}
}

func cardTrouble(g model.GPU, findings []model.Finding) (trouble string) {
	for _, f := range findings {
		switch {
		case f.ID == "throttled" && slices.Contains(f.GPUs, g.UUID):
			return "throttled"
		case f.ID == "straggler" && f.Rank != nil && slices.Contains(g.Ranks, *f.Rank):
			trouble = "straggler"
		}
	}
	return trouble
}

// rankTroubles says which ranks a finding names, or names the card of.
func rankTroubles(r *model.Report) map[int32]string {
	troubles := map[int32]string{}
	for _, f := range r.Findings {
		if f.ID == "straggler" && f.Rank != nil {
			troubles[*f.Rank] = "straggler"
		}
	}
	for _, g := range r.GPUs {
		for _, rank := range g.Ranks {
			if trouble := cardTrouble(g, r.Findings); trouble == "throttled" {
				troubles[rank] = trouble
			}
		}
	}
	return troubles
}

func cardLabel(g model.GPU) string {
	if len(g.Ranks) == 1 {
		return fmt.Sprint("rank ", g.Ranks[0])
	}
	return g.UUID[:min(len(g.UUID), len("GPU-12345678"))]
}
