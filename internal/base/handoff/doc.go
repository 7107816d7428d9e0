// Package handoff shows the race detector an order that it cannot see, because it ignores
// atomics on C memory and on shared mappings. Requests in package flow and the rings use it,
// since both order a program's accesses to its buffers. Without the detector it does nothing.
package handoff
