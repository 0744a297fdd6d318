package kineto

import "sort"

const chunkBits = 12

// List grows without copying, so that millions of events take no more memory than their size.
type List[T any] struct {
	chunks [][]T
	length int
}

// Len counts the items.
func (l *List[T]) Len() int { return l.length }

// At gives an item, which may be changed.
func (l *List[T]) At(i int) *T { return &l.chunks[i>>chunkBits][i&(1<<chunkBits-1)] }

// Add appends an item.
func (l *List[T]) Add(item T) {
	chunk := l.length >> chunkBits
	if chunk == len(l.chunks) {
		// Most threads have few events, so the first chunk starts empty.
		l.chunks = append(l.chunks, make([]T, 0, min(l.length, 1<<chunkBits)))
	}
	l.chunks[chunk] = append(l.chunks[chunk][:l.length&(1<<chunkBits-1)], item)
	l.length++
}

// All visits the items in order.
func (l *List[T]) All(visit func(*T) bool) {
	for i := 0; i < l.length && visit(l.At(i)); i++ {
		continue
	}
}

// Keep removes the items that are not wanted.
func (l *List[T]) Keep(wanted func(*T) bool) {
	kept := 0
	for item := range l.All {
		if wanted(item) {
			*l.At(kept) = *item
			kept++
		}
	}
	l.length = kept
}

// Sort sorts in place.
func (l *List[T]) Sort(less func(a, b *T) bool) { sort.Sort(sorting[T]{l, less}) }

type sorting[T any] struct {
	*List[T]
	less func(a, b *T) bool
}

func (s sorting[T]) Less(i, j int) bool { return s.less(s.At(i), s.At(j)) }

func (s sorting[T]) Swap(i, j int) {
	a, b := s.At(i), s.At(j)
	*a, *b = *b, *a
}
