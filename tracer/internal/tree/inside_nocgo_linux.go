//go:build !cgo

package tree

import (
	"errors"
	"os"
)

func openInside(int32, string) (*os.File, error) { return nil, errors.ErrUnsupported }
