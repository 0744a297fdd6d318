package stats

import (
	"math"
	"time"

	"github.com/samber/lo"
)

// The functions here take nil, a NaN or an infinity for a figure that nobody measured, and keep no pointer to next.

// Number is a figure's type.
type Number interface{ int32 | int64 | float64 }

func isMeasured[N Number](x *N) bool {
	return x != nil && !math.IsNaN(float64(*x)) && !math.IsInf(float64(*x), 0)
}

// Finite copies a measurement.
func Finite(next *float64) *float64 { return Larger(nil, next) }

// Larger gives the larger of two figures.
func Larger[N Number](kept, next *N) *N {
	if !isMeasured(next) || kept != nil && *kept >= *next {
		return kept
	}
	return new(*next)
}

// Smaller gives the smaller of two figures.
func Smaller[N Number](kept, next *N) *N {
	if !isMeasured(next) || kept != nil && *kept <= *next {
		return kept
	}
	return new(*next)
}

// Plus adds two figures.
func Plus[N Number](kept, next *N) *N {
	if kept == nil || !isMeasured(next) {
		return Larger(kept, next)
	}
	return new(*kept + *next)
}

// Later gives the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Float is nil for nil.
func Float(n *int64) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n))
}

// Whole rounds a figure.
func Whole(x *float64) *int64 {
	if !isMeasured(x) {
		return nil
	}
	return new(Round(*x))
}

// Measured gives the figure of each item that has it.
func Measured[T any, N Number](items []T, figure func(T) *N) (values []N) {
	for _, item := range items {
		if value := figure(item); value != nil {
			values = append(values, *value)
		}
	}
	return values
}

// SumOf is over the items that have the figure, and nil if none does.
func SumOf[T any, N Number](items []T, figure func(T) *N) (sum *N) {
	for _, item := range items {
		sum = Plus(sum, figure(item))
	}
	return sum
}

// MeanOf is over the items that have the figure, and nil if none does.
func MeanOf[T any](items []T, figure func(T) *float64) *float64 {
	values := Measured(items, figure)
	return Finite(new(lo.Sum(values) / float64(len(values))))
}

// Entry gives a map's value for a key, and makes both if need be.
func Entry[M ~map[K]*V, K comparable, V any](m *M, key K) *V {
	value := (*m)[key]
	if value == nil {
		if *m == nil {
			*m = M{}
		}
		value = new(V)
		(*m)[key] = value
	}
	return value
}

// HasRoom says whether Entry would keep a map to a size.
func HasRoom[K comparable, V any](m map[K]*V, key K, most int) bool {
	return len(m) < most || m[key] != nil
}

// MergeMaps takes over the values of from, merging those whose key is in both.
func MergeMaps[M ~map[K]*V, K comparable, V any](into *M, from M, merge func(into, from *V)) {
	for key, value := range from {
		if *into == nil {
			*into = M{}
		}
		if own := (*into)[key]; own != nil {
			merge(own, value)
		} else {
			(*into)[key] = value
		}
	}
}
