package unwind

import (
	"fmt"
	"runtime/debug"
)

// A PanicError is a recovered panic.
type PanicError struct {
	Value any
	Stack []byte
}

// Recovered makes an error of recover's result. Call it from the deferred
// function, while the stack still shows the panic.
func Recovered(value any) *PanicError {
	return &PanicError{Value: value, Stack: debug.Stack()}
}

func (p *PanicError) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// Unwrap returns the panic's value, if that is an error.
func (p *PanicError) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// Protect runs f and returns its panic, if any.
func Protect(f func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Recovered(value)
		}
	}()
	f()
	return nil
}
