package hosts

import (
	"strconv"
	"strings"
)

// mostCPUs is the most that Linux can have.
const mostCPUs = 8192

// cpuSet is the union of lists such as "0-3,8".
type cpuSet struct {
	Members map[int]bool
	Last    string
}

func (s *cpuSet) add(list string) {
	if list == s.Last {
		return
	}
	s.Last = list
	if s.Members == nil {
		s.Members = map[int]bool{}
	}
	for item := range strings.SplitSeq(list, ",") {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		from, err := strconv.Atoi(first)
		to, _ := strconv.Atoi(last)
		for cpu := from; err == nil && cpu <= min(to, mostCPUs-1); cpu++ {
			s.Members[cpu] = true
		}
	}
}

func (s *cpuSet) count() *float64 {
	if len(s.Members) == 0 {
		return nil
	}
	return new(float64(len(s.Members)))
}
