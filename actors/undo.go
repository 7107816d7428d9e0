package actors

import "github.com/weft/weft/internal/base/unwind"

// Undo is a stack of the steps that take something apart. Opening calls
// Push(step func() error) for each step's undo. A failed open and a normal close
// both call Unwind() error, which runs every step, newest first, even if some
// fail or panic. The zero value is empty. It is not safe for concurrent use.
type Undo = unwind.Stack

// A PanicError is a recovered panic, with its Value and its Stack. It unwraps to
// the value, if that is an error.
type PanicError = unwind.PanicError

// Recovered makes an error of recover's result. Call it from the deferred
// function, while the stack still shows the panic.
func Recovered(value any) *PanicError { return unwind.Recovered(value) }
