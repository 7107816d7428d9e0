//go:build !cgo

package weft

import (
	"errors"
	"fmt"
)

func startTree(options) (tree, []Device, error) {
	return nil, nil, fmt.Errorf("weft: %w: this program was built without cgo, so it cannot call libfabric; "+
		"build it with CGO_ENABLED=1, a C compiler and libfabric's headers (Debian: libfabric-dev)", errors.ErrUnsupported)
}
