package stats

import "math"

// Finite copies x, or gives nil for what is no measurement: nil, NaN or an infinity.
func Finite(x *float64) *float64 {
	if x == nil || math.IsNaN(*x) || math.IsInf(*x, 0) {
		return nil
	}
	return new(*x)
}

// Larger gives the larger of kept and a copy of next. Either may be nil.
func Larger[T int32 | int64 | float64](kept, next *T) *T {
	if next == nil || kept != nil && *kept >= *next {
		return kept
	}
	return new(*next)
}

// MergeMaps takes over the values of from, merging those whose key is in both.
func MergeMaps[K comparable, V any](into *map[K]*V, from map[K]*V, merge func(into, from *V)) {
	for key, value := range from {
		if *into == nil {
			*into = map[K]*V{}
		}
		if own := (*into)[key]; own != nil {
			merge(own, value)
		} else {
			(*into)[key] = value
		}
	}
}

// MeanOf is over the items that have the figure, and nil if none does.
func MeanOf[T any](items []T, figure func(T) *float64) *float64 {
	var sum, n float64
	for _, item := range items {
		if value := figure(item); value != nil {
			sum, n = sum+*value, n+1
		}
	}
	if n == 0 {
		return nil
	}
	return new(sum / n)
}

// Float is nil for nil.
func Float(n *int64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n))
}
