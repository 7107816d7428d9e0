// Package unwind takes things apart after a close, a failed open or a panic. The
// actors and the transports below them both call it.
package unwind

import "errors"

// A Stack holds the steps that take something apart. Opening pushes each
// step's undo; a failed open and a normal close unwind the same stack. The zero
// value is empty. It is not safe for concurrent use.
type Stack struct{ steps []func() error }

// Push adds a step.
func (u *Stack) Push(step func() error) { u.steps = append(u.steps, step) }

// Unwind runs and forgets every step, newest first, and joins their errors. A
// step that fails or panics does not keep the rest from running.
func (u *Stack) Unwind() error {
	var errs []error
	for len(u.steps) > 0 {
		last := len(u.steps) - 1
		step := u.steps[last]
		u.steps = u.steps[:last]
		var failed error
		panicked := Protect(func() { failed = step() })
		errs = append(errs, failed, panicked)
	}
	u.steps = nil
	return errors.Join(errs...)
}
