//go:build !linux || !cgo

package node

import (
	"context"
	"errors"
	"fmt"
)

// Examine fails with errors.ErrUnsupported, since it needs Linux and cgo.
func Examine(context.Context, Options) (Report, error) {
	return Report{}, fmt.Errorf("examining a node needs Linux and cgo: %w", errors.ErrUnsupported)
}
