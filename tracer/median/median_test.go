package median

import (
	"slices"
	"testing"
)

func TestTheMiddleTwo(t *testing.T) {
	odd, even := []int64{9, 1, 2}, []int64{9, 1, 2, 4}
	got := []int64{Low(odd), Of(odd), High(odd), Low(even), Of(even), High(even), even[0]}
	if want := []int64{2, 2, 2, 2, 3, 4, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
