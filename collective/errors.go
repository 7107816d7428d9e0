package collective

import (
	"errors"
	"fmt"
)

// ErrInvalid is in the chain of every error about a call's own arguments.
var ErrInvalid = errors.New("collective: invalid argument")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// A RankError says which rank made a group fail. Its chain holds
// [weft.ErrPeerLost] if that rank died or cannot be reached, and
// [weft.ErrPeerClosed] if it closed the group or gave up on a call.
type RankError struct {
	Rank int    // in the group that failed
	Peer string // its host and process
	Err  error
}

func (e *RankError) Error() string {
	return fmt.Sprintf("collective: rank %d (%s) failed: %v", e.Rank, e.Peer, e.Err)
}

func (e *RankError) Unwrap() error { return e.Err }

// A MismatchError means that two ranks made calls that do not fit together.
type MismatchError struct {
	About string    // "collective", "type", "operation", "root", "length" or "arguments"
	Ranks [2]int    // two that disagree
	Calls [2]string // what each of them did
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("collective: mismatch: ranks disagree on the %s: rank %d %s, but rank %d %s",
		e.About, e.Ranks[0], e.Calls[0], e.Ranks[1], e.Calls[1])
}
