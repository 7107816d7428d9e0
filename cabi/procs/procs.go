// Package procs keeps the plugin's Go runtime small on a large host.
//
// Go sizes itself for every core. With 192 of them, each of a host's 8 ranks would run a
// collector's thread on each, to look after a few megabytes. The first collection comes while other
// packages initialise, so this one imports only the runtime, which makes Go initialise it before
// them. The plugin's core is its only user.
package procs

import "runtime"

// least leaves room for Go calls beside the domains' threads, which spin, even where
// the launcher has bound the process to one core. The shim's room.c counts on it.
const least = 8

var cores = runtime.GOMAXPROCS(least)

// For returns how many goroutines should be able to run at once: each domain's thread,
// a caller for each, and a few for other calls.
func For(domains int) int { return max(least, min(cores, 2*domains+least/2)) }
