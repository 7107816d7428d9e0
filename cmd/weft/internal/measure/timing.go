// Package measure does the measuring of `weft bench`, through the public API, as a
// program would. The command parses the flags and prints the results.
//
// Read timing.go first, for how anything is timed. pair.go, link.go and window.go
// measure between two processes, matrix.go between every two hosts of a job, and
// collective.go on a group.
package measure

import (
	"cmp"
	"slices"
	"time"
)

// percentile returns the value below which that many in a hundred lie. It sorts the values.
func percentile[T cmp.Ordered](values []T, percent int) T {
	slices.Sort(values)
	return values[len(values)*percent/100]
}

// medians times each of the ways once in every round, so that all see the same
// machine, and returns the median time of each. A round begins with prepare, which is not timed.
func medians(rounds int, prepare func() error, ways ...func() error) ([]time.Duration, error) {
	times := make([][]time.Duration, len(ways))
	for range rounds {
		if err := prepare(); err != nil {
			return nil, err
		}
		for i, way := range ways {
			start := time.Now()
			if err := way(); err != nil {
				return nil, err
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	found := make([]time.Duration, len(ways))
	for i := range found {
		found[i] = percentile(times[i], 50)
	}
	return found, nil
}

const mostRepeats = 1 << 20

// repeat calls run with growing counts until one call has taken about the given
// time. The earlier calls warm the path up.
func repeat(target time.Duration, run func(count int) (time.Duration, error)) (count int, took time.Duration, err error) {
	for count = 1; ; {
		if took, err = run(count); err != nil || took >= target/2 && count > 1 || count == mostRepeats {
			return count, took, err
		}
		fitting := int(float64(count) * float64(target) / float64(took+1))
		count = min(max(fitting, count+1), 16*count, mostRepeats)
	}
}
