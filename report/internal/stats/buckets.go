package stats

// Buckets sums things by step number in bounded memory. Buckets double in width as the
// numbers grow, so the order of additions makes no difference. The zero value is empty.
type Buckets[T any, P interface {
	*T
	Merge(*T)
}] struct {
	Shift uint
	All   []T
}

// At is the bucket for a step, of at most limit buckets.
func (b *Buckets[T, P]) At(step int64, limit int) *T {
	step = max(step, 0)
	for step>>b.Shift >= int64(limit) {
		b.coarsen()
	}
	for int64(len(b.All)) <= step>>b.Shift {
		b.All = append(b.All, *new(T))
	}
	return &b.All[step>>b.Shift]
}

func (b *Buckets[T, P]) coarsen() {
	coarse := make([]T, (len(b.All)+1)/2, cap(b.All))
	for i := range b.All {
		P(&coarse[i/2]).Merge(&b.All[i])
	}
	b.Shift, b.All = b.Shift+1, coarse
}

// Merge adds the buckets of other, which has the same limit.
func (b *Buckets[T, P]) Merge(other *Buckets[T, P], limit int) {
	for b.Shift < other.Shift {
		b.coarsen()
	}
	for i := range other.All {
		P(b.At(int64(i)<<other.Shift, limit)).Merge(&other.All[i])
	}
}

// Each visits the buckets in order, with the steps that each stands for.
func (b *Buckets[T, P]) Each(visit func(first, last int64, bucket *T)) {
	for i := range b.All {
		first := int64(i) << b.Shift
		visit(first, first+(1<<b.Shift-1), &b.All[i])
	}
}
