package stats

// Buckets sums things by step number in bounded memory. Buckets double in width as the
// numbers grow, so the order of additions makes no difference. The zero value is empty.
type Buckets[T any, P interface {
	*T
	Merge(*T)
}] struct {
	shift uint
	all   []T
}

// At is the bucket for a step, of at most limit buckets.
func (b *Buckets[T, P]) At(step int64, limit int) *T {
	step = max(step, 0)
	for step>>b.shift >= int64(limit) {
		b.coarsen()
	}
	for int64(len(b.all)) <= step>>b.shift {
		b.all = append(b.all, *new(T))
	}
	return &b.all[step>>b.shift]
}

func (b *Buckets[T, P]) coarsen() {
	coarse := make([]T, (len(b.all)+1)/2, cap(b.all))
	for i := range b.all {
		P(&coarse[i/2]).Merge(&b.all[i])
	}
	b.shift, b.all = b.shift+1, coarse
}

// Merge adds the buckets of other, which has the same limit.
func (b *Buckets[T, P]) Merge(other *Buckets[T, P], limit int) {
	for b.shift < other.shift {
		b.coarsen()
	}
	for i := range other.all {
		P(b.At(int64(i)<<other.shift, limit)).Merge(&other.all[i])
	}
}

// Each visits the buckets in order, with the steps that each stands for.
func (b *Buckets[T, P]) Each(visit func(first, last int64, bucket *T)) {
	for i := range b.all {
		first := int64(i) << b.shift
		visit(first, first+(1<<b.shift-1), &b.all[i])
	}
}
