//go:build linux

package gpu

import (
	"slices"
	"strconv"
	"strings"
)

// node decides which cards are a job's. It never calls NVML.
type node struct {
	cards []*card // in PCI bus order
	// instances holds the MIG instances that the job has named.
	instances []*card
}

// claim is the cards that one view names.
type claim struct {
	cards    []*card
	usesCUDA bool
}

// choose returns the job's cards, and a reason if there are none or some may
// be missing.
func (n *node) choose(views []view) (chosen []*card, doubt error) {
	named, doubt := n.named(views)
	all := slices.Concat(n.cards, n.instances)
	for _, c := range all {
		// An instance that has its own name is not listed again as its parent.
		isParent := c.unreadable == errMIG && len(n.instances) > 0 && slices.Contains(n.cards, c)
		if c.ranJob {
			doubt = nil // NVML's process lists work, and will show any other card
		}
		if !isParent && (c.ranJob || slices.Contains(named, c)) {
			chosen = append(chosen, c)
		}
	}
	if len(chosen) > 0 || doubt != nil {
		return chosen, doubt
	}
	return n.fallBack(views)
}

// named returns the cards that the job's CUDA_VISIBLE_DEVICES lists name.
func (n *node) named(views []view) (cards []*card, doubt error) {
	var claims []claim
	for _, v := range views {
		visible, err := n.visible(v)
		if err != nil {
			doubt = err
		}
		if len(visible) > 0 {
			claims = append(claims, claim{visible, v.UsesCUDA})
		}
	}
	for _, c := range claims {
		if !slices.ContainsFunc(claims, c.narrowedBy) {
			cards = append(cards, c.cards...)
		}
	}
	return cards, doubt
}

// narrowedBy reports whether c looks like the list of a launcher that gave a
// part of it to a worker. A process without CUDA is no worker of one with it.
func (c claim) narrowedBy(other claim) bool {
	outside := func(card *card) bool { return !slices.Contains(c.cards, card) }
	return len(other.cards) < len(c.cards) && !slices.ContainsFunc(other.cards, outside) &&
		(other.usesCUDA || !c.usesCUDA)
}

// fallBack chooses for a job that neither NVML nor its environment places.
func (n *node) fallBack(views []view) ([]*card, error) {
	if len(n.cards) == 0 {
		return nil, errNoCards
	}
	for _, c := range n.cards {
		if c.uuid == "" {
			return nil, c.unreadable
		}
	}
	why := errNoneUsed
	for _, v := range views {
		switch {
		case v.Restricted && why == errNoneUsed:
			why = errNoneNamed
		case v.Restricted || !v.UsesCUDA:
		case len(n.cards) == 1 || n.isExactly(v.Container):
			return n.cards, nil
		default:
			why = errWhichCard
		}
	}
	return nil, why
}

// isExactly reports whether a container that was given this NVIDIA_VISIBLE_DEVICES
// sees no other card. A privileged one sees all, whatever it was given.
func (n *node) isExactly(list string) bool {
	entries := strings.Split(list, ",")
	unknown := func(entry string) bool {
		_, err := strconv.ParseUint(entry, 10, 16) // the host's index, which cannot be checked
		return err != nil && n.byPrefix(entry) == nil
	}
	return len(entries) == len(n.cards) && !slices.ContainsFunc(entries, unknown)
}
