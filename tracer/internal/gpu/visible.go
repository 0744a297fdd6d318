//go:build linux

package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// visible reads CUDA_VISIBLE_DEVICES as CUDA does: an invalid entry ends the
// list. It leaves out indices that might mean another card, and says so.
func (n *node) visible(v view) (cards []*card, doubt error) {
	var certain []*card
	for entry := range strings.SplitSeq(v.Visible, ",") {
		c, byIndex := n.find(strings.TrimSpace(entry))
		if c == nil {
			break
		}
		if slices.Contains(cards, c) {
			continue
		}
		cards = append(cards, c)
		if !byIndex {
			certain = append(certain, c)
		}
	}
	// Order does not matter to a list of every index.
	everyIndex := len(certain) == 0 && len(cards) == len(n.cards)
	if len(certain) < len(cards) && !n.indicesAgree(v.BusOrder, everyIndex) {
		return certain, errCardOrder
	}
	return cards, nil
}

func (n *node) find(entry string) (c *card, byIndex bool) {
	if strings.HasPrefix(entry, "MIG-") {
		return n.instance(entry), false
	}
	if index, err := strconv.ParseUint(entry, 10, 16); err == nil && int(index) < len(n.cards) {
		return n.cards[index], true
	}
	return n.byPrefix(entry), false
}

// byPrefix returns the only card whose UUID starts with prefix.
func (n *node) byPrefix(prefix string) (found *card) {
	if !strings.HasPrefix(prefix, "GPU-") {
		return nil
	}
	for _, c := range n.cards {
		if strings.HasPrefix(c.uuid, prefix) {
			if found != nil {
				return nil
			}
			found = c
		}
	}
	return found
}

// instance takes a MIG instance's name on trust, if any card is split.
func (n *node) instance(name string) *card {
	if !slices.ContainsFunc(n.cards, func(c *card) bool { return c.unreadable == errMIG }) {
		return nil
	}
	if i := slices.IndexFunc(n.instances, func(c *card) bool { return c.uuid == name }); i >= 0 {
		return n.instances[i]
	}
	c := &card{uuid: name, unreadable: errMIG}
	n.instances = append(n.instances, c)
	return c
}

// indicesAgree reports whether CUDA's indices select the same cards as NVML's.
// By default CUDA puts the fastest model first, and it numbers neither a card
// that does not answer nor one that is split as NVML does.
func (n *node) indicesAgree(busOrder, everyIndex bool) bool {
	first := n.cards[0]
	for _, c := range n.cards {
		sameModel := c.name != "" && c.name == first.name
		sameMode := (c.unreadable == errMIG) == (first.unreadable == errMIG)
		if c.uuid == "" || !sameMode || !sameModel && !busOrder && !everyIndex {
			return false
		}
	}
	return true
}
