package owner

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

const devicePrefix = "/dev/nvidia"

var (
	entryPattern  = regexp.MustCompile(`^(\d{1,4}(:\d{1,4})?|(GPU|MIG)-[[:alnum:]/-]+)$`)
	devicePattern = regexp.MustCompile(`^` + devicePrefix + `\d{1,4}$`)
)

// view is what a process's environment says about the cards it can use.
type view struct {
	restricted bool   // CUDA_VISIBLE_DEVICES is set, if only to nothing
	visible    string // CUDA_VISIBLE_DEVICES
	busOrder   bool   // CUDA_DEVICE_ORDER is PCI_BUS_ID
	granted    string // NVIDIA_VISIBLE_DEVICES
	// contained is true in a container that the recorder is outside of.
	contained bool
	usesCUDA  bool
}

func viewOf(environ []string, contained bool) view {
	v := view{contained: contained}
	// Backwards, because getenv finds the first of two definitions.
	for _, variable := range slices.Backward(environ) {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "CUDA_VISIBLE_DEVICES":
			v.restricted, v.visible = true, strings.Clone(value)
		case "CUDA_DEVICE_ORDER":
			v.busOrder = value == "PCI_BUS_ID"
		case "NVIDIA_VISIBLE_DEVICES":
			v.granted = strings.Clone(value)
		}
	}
	return v
}

// ParseList reads the value of --gpus: "all", "none", or entries between commas.
// It gives nil for an empty one.
func ParseList(list string) ([]string, error) {
	switch list = strings.TrimSpace(list); list {
	case "":
		return nil, nil
	case "none":
		return []string{}, nil
	case "all":
		return []string{list}, nil
	}
	entries := split(list)
	for _, entry := range entries {
		if !entryPattern.MatchString(entry) && !devicePattern.MatchString(entry) {
			return nil, fmt.Errorf(
				"cannot use %q in --gpus; give all, none, or the indices or UUIDs that nvidia-smi -L prints, with commas between",
				entry)
		}
	}
	return entries, nil
}

func split(list string) []string {
	return lo.Map(strings.Split(list, ","), func(entry string, _ int) string { return strings.TrimSpace(entry) })
}

func filter(cards []*card, keep func(*card) bool) []*card {
	return lo.Filter(cards, func(c *card, _ int) bool { return keep(c) })
}

// problemOf says why the first of the cards that does not answer does not, or is nil.
func problemOf(cards []*card) error {
	if silent, found := lo.Find(cards, func(c *card) bool { return c.UUID == "" }); found {
		return *silent.Problem
	}
	return nil
}

func (j *Job) wholeCards() []*card {
	return filter(j.cards, func(c *card) bool { return c.Instance == nil })
}

// usable is everything that a process can run on.
func (j *Job) usable() []*card { return filter(j.cards, func(c *card) bool { return !c.Split }) }

// parts is the card itself, unless it is split. A nil card has none.
func (j *Job) parts(whole *card) []*card {
	return filter(j.usable(), func(c *card) bool {
		return c == whole || whole != nil && c.Instance != nil && c.Instance.Parent == whole.UUID
	})
}

// byUUID returns the only card or instance whose UUID starts with prefix.
func (j *Job) byUUID(prefix string) *card {
	found := filter(j.cards, func(c *card) bool {
		return strings.HasPrefix(c.UUID, prefix) || c.Instance != nil && c.Instance.OldName() == prefix
	})
	if len(found) != 1 || !strings.HasPrefix(prefix, "GPU-") && !strings.HasPrefix(prefix, "MIG-") {
		return nil
	}
	return found[0]
}

// byNVMLName takes a UUID, NVML's index, "card:instance", or a device file.
func (j *Job) byNVMLName(entry string) *card {
	for _, c := range j.cards {
		name := strconv.Itoa(c.Index)
		if c.Instance != nil {
			name += ":" + strconv.Itoa(c.Instance.Index)
		}
		if name == entry || c.Instance == nil && devicePrefix+strconv.Itoa(c.Minor) == entry {
			return c
		}
	}
	return j.byUUID(entry)
}

// granted reads NVIDIA_VISIBLE_DEVICES. It gives nil for "all", which every CUDA
// image sets, and for a value that names no card or that this node cannot bear out.
func (j *Job) granted(v view) []*card {
	entries := split(v.granted)
	for i, entry := range entries {
		// A CDI name, such as nvidia.com/gpu=0.
		entries[i] = entry[strings.LastIndexByte(entry, '=')+1:]
		if !entryPattern.MatchString(entries[i]) {
			return nil
		}
	}
	// Inside a container, NVML numbers afresh the cards that the host's indices granted.
	if all := j.usable(); len(entries) == len(all) && !slices.ContainsFunc(entries, func(entry string) bool {
		return entry[0] > '9' && j.byUUID(entry) == nil
	}) {
		return all
	}
	cards := lo.Map(entries, func(entry string, _ int) *card { return j.byNVMLName(entry) })
	if slices.Contains(cards, nil) {
		return nil
	}
	return filter(j.cards, func(c *card) bool { return slices.Contains(cards, c) })
}

// visible gives the cards that a view names. It leaves out those that it might
// be wrong about, and says so.
func (j *Job) visible(v view) (cards []*card, doubt error) {
	named := j.granted(v)
	if v.restricted {
		numbered := j.wholeCards()
		if v.contained && named != nil {
			numbered = named
		}
		named, doubt = j.cudaList(v, numbered)
	}
	for _, c := range named {
		// CUDA takes one instance of a card that is split, and does not say which.
		switch parts := j.parts(c); {
		case len(parts) != 1:
			doubt = errWhichInstance
		case parts[0].UUID == "":
			doubt = *parts[0].Problem
		default:
			cards = append(cards, parts[0])
		}
	}
	return cards, doubt
}

// cudaList reads CUDA_VISIBLE_DEVICES as CUDA does: an invalid entry ends the list.
func (j *Job) cudaList(v view, numbered []*card) (cards []*card, doubt error) {
	var certain []*card
	for _, entry := range split(v.visible) {
		c := j.byUUID(entry)
		index, err := strconv.ParseUint(entry, 10, 16)
		byIndex := err == nil && int(index) < len(numbered)
		if byIndex {
			c = numbered[index]
		}
		if c == nil {
			break
		}
		if !byIndex && !slices.Contains(cards, c) {
			certain = append(certain, c)
		}
		cards = lo.Uniq(append(cards, c))
	}
	// Order does not matter to a list of every index.
	everyIndex := len(certain) == 0 && len(cards) == len(numbered)
	if len(certain) < len(cards) && !indicesAgree(numbered, v.busOrder || everyIndex) {
		return certain, errCardOrder
	}
	return cards, nil
}

// indicesAgree reports whether CUDA's indices select the same cards as NVML's.
// By default CUDA puts the fastest model first, and it numbers neither a card
// that does not answer nor one that is split as NVML does.
func indicesAgree(cards []*card, anyModels bool) bool {
	first := cards[0]
	return !slices.ContainsFunc(cards, func(c *card) bool {
		sameModel := c.Name != "" && c.Name == first.Name
		return c.UUID == "" || c.Split != first.Split || !sameModel && !anyModels
	})
}
