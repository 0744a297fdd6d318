package hosts

import (
	"math"

	"github.com/gpuprof/gpuprof/report/internal/stats"
)

// These take nil for a figure that nobody measured, and keep no reference to next.

type number interface{ int64 | float64 }

func measured[T number](x *T) bool {
	return x != nil && !math.IsNaN(float64(*x)) && !math.IsInf(float64(*x), 0)
}

func plus[T number](kept, next *T) *T {
	switch {
	case !measured(next):
		return kept
	case kept == nil:
		return new(*next)
	}
	return new(*kept + *next)
}

func highest[T number](kept, next *T) *T {
	if !measured(next) || kept != nil && *kept >= *next {
		return kept
	}
	return new(*next)
}

func lowest[T number](kept, next *T) *T {
	if !measured(next) || kept != nil && *kept <= *next {
		return kept
	}
	return new(*next)
}

// scaled rounds to three decimals.
func scaled(x *float64, factor float64) *float64 {
	if x == nil {
		return nil
	}
	return stats.Finite(new(math.Round(*x*factor*1e3) / 1e3))
}

func whole(x *float64) *int64 {
	if !measured(x) {
		return nil
	}
	return new(int64(math.Round(*x)))
}

// entry gives a map's value for a key, making both if need be.
func entry[K comparable, V any](m *map[K]*V, key K) *V {
	if (*m)[key] == nil {
		if *m == nil {
			*m = map[K]*V{}
		}
		(*m)[key] = new(V)
	}
	return (*m)[key]
}
