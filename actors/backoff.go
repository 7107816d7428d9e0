package actors

import (
	"cmp"
	"slices"
	"time"
)

// Backoff decides whether and when a failed actor is replaced. The delay
// doubles with each recent failure, and too many of them end the restarts. The
// zero value allows 5 restarts in a minute, after 10 ms to 160 ms.
type Backoff struct {
	First  time.Duration // the delay after a lone failure; 0: 10 ms
	Max    time.Duration // the longest delay; 0: 1 s
	Limit  int           // restarts allowed within Window; 0: 5
	Window time.Duration // how long a failure is remembered; 0: 1 min

	restarts []time.Time
}

// Next records a failure at now, and returns how long to wait before the
// restart. It returns false if there should be none.
func (b *Backoff) Next(now time.Time) (delay time.Duration, ok bool) {
	window, longest := cmp.Or(b.Window, time.Minute), cmp.Or(b.Max, time.Second)
	b.restarts = slices.DeleteFunc(b.restarts, func(then time.Time) bool { return now.Sub(then) >= window })
	if len(b.restarts) >= cmp.Or(b.Limit, 5) {
		return 0, false
	}
	delay = min(cmp.Or(b.First, 10*time.Millisecond), longest)
	for range b.restarts {
		delay = min(2*delay, longest)
	}
	b.restarts = append(b.restarts, now)
	return delay, true
}
