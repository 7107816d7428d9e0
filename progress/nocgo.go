//go:build !cgo

package progress

import "github.com/weft/weft/internal/flow"

// Without cgo weft.Open fails, so no domain starts and nothing calls these. They
// stand in for request.go so that a program which imports weft still builds.

const needsCgo = "progress: built without cgo"

func wakeThread(*mailbox) { panic(needsCgo) }

// NewRequest needs cgo.
func NewRequest() *flow.Request { panic(needsCgo) }

// FreeRequest needs cgo.
func FreeRequest(*flow.Request) { panic(needsCgo) }
