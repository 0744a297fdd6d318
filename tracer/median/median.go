// Package median has the median for the recorder, the report and the tools, which share no other arithmetic.
// Each function takes at least one value, and leaves their order as it was.
package median

import "slices"

type number interface{ ~int64 | ~float64 }

// Of gives the middle value, or the mean of the middle two.
func Of[N number](values []N) N {
	low, high := middle(values)
	return (low + high) / 2
}

// Low gives the lesser of the middle two.
func Low[N number](values []N) N {
	low, _ := middle(values)
	return low
}

// High gives the greater of the middle two.
func High[N number](values []N) N {
	_, high := middle(values)
	return high
}

func middle[N number](values []N) (low, high N) {
	sorted := slices.Clone(values)
	slices.Sort(sorted)
	return sorted[(len(sorted)-1)/2], sorted[len(sorted)/2]
}
