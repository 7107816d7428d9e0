//go:build !cgo

package config

import (
	"os"
	"strings"
)

// Without cgo a process has no C environment, so Go's is the only one.

// Getenv returns a variable, or "".
func Getenv(name string) string { return os.Getenv(name) }

// Publish sets a variable.
func Publish(name, value string) { _ = os.Setenv(name, value) } // fails only for a malformed name

func environment() map[string]string {
	env := make(map[string]string)
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}
