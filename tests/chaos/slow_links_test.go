package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// long makes every message of this size, with one at a time on each connection.
func long(bytes int) harness.Setup {
	return harness.Options("uniform=1", "slots=1", fmt.Sprint("largest=", bytes))
}

func (l link) start(messages int) {
	l.receiver.allow(messages)
	l.sender.allow(messages)
}

// arrived tells whether both ends have finished so many messages. It ends the test if either has failed.
func (l link) arrived(messages int) bool {
	l.sender.t.Helper()
	if l.sender.failed() || l.receiver.failed() {
		l.sender.t.Fatalf("%s has failed", l)
	}
	return min(l.sender.moved(), l.receiver.moved()) >= messages
}

// A meter compares what a switch delivers to machine 0 with what had to cross it.
type meter struct {
	*harness.Cluster
	before int64
}

func startMeter(c *harness.Cluster) meter { return meter{c, c.Delivered(0, 0)} }

func (m meter) bytes() int { return int(m.Delivered(0, 0) - m.before) }

func (m meter) expectAtMost(t *testing.T, factor float64, bytes int) {
	t.Helper()
	if ratio := float64(m.bytes()) / float64(bytes); ratio > factor {
		t.Fatalf("%.2f times the messages' bytes crossed the link, want at most %v", ratio, factor)
	}
}

func TestManySendersShareOneSlowLink(t *testing.T) {
	t.Parallel()
	const senders = 8
	for megabits, size := range map[int]int{10: 1 << 20, 50: 4 << 20} {
		underBoth(t, fmt.Sprint(megabits, " Mbit a second"), func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 2, 1, protocol.With(long(size)))
			for len(nodes) <= senders {
				nodes = append(nodes, startPuppet(t, c, 1, protocol.With(long(size))))
			}
			var links []link
			for _, sender := range nodes[1:] {
				links = append(links, connect(sender, nodes[0]))
			}
			c.Throttle(megabits)
			crossed := startMeter(c)
			for _, l := range links {
				l.start(1)
			}
			for _, l := range links {
				await(t, l.String()+" has carried its message", func() bool { return l.arrived(1) })
			}
			crossed.expectAtMost(t, 1.1, senders*size)
			for _, p := range nodes {
				expectWarnings(t, p, 0)
			}
			leave(nodes...)
		})
	}
}

// A fault comes whenever another fifth of the message has crossed, so one that
// starts again from its first byte never ends.
func TestLongMessageSurvivesRepeatedFaults(t *testing.T) {
	t.Parallel()
	const size, megabits, mostCrossings = 10 << 20, 20, 1.5
	for name, strike := range map[string]func(c *harness.Cluster, turn int){
		"resets": func(c *harness.Cluster, turn int) { c.Reset(turn%2, 0) },
		"cuts": func(c *harness.Cluster, turn int) {
			defer c.Cut(harness.DropBoth, turn%2, 0)()
			time.Sleep(1200 * time.Millisecond)
		},
	} {
		underBoth(t, name, func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 2, 1, protocol.With(long(size)))
			l := connect(nodes[1], nodes[0])
			c.Throttle(megabits)
			crossed, faults := startMeter(c), 0
			for l.start(1); ; faults++ {
				await(t, "more of the message crosses", func() bool { return l.arrived(1) || crossed.bytes() > (faults+1)*size/5 })
				crossed.expectAtMost(t, mostCrossings, size)
				if l.arrived(1) {
					break
				}
				strike(c, faults)
			}
			if faults < 2 {
				t.Errorf("the message met only %d faults", faults)
			}
			leave(nodes...)
		})
	}
}

// The long message goes from rank 1 to rank 0, and the aborts follow each other without a pause.
func TestAbortsHarmNoBystander(t *testing.T) {
	t.Parallel()
	const size, megabits = 4 << 20, 16
	for name, doomed := range map[string]struct{ from, to int }{
		"same receiver": {2, 0}, "same sender": {1, 2}, "same ranks": {1, 0}, "same ranks reversed": {0, 1},
	} {
		underBoth(t, name, func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 3, 1, protocol.With(long(size)))
			bystander := connect(nodes[1], nodes[0])
			c.Throttle(megabits)
			bystander.start(1)
			aborts := 0
			await(t, "the bystander's message has arrived", func() bool {
				l := connect(nodes[doomed.from], nodes[doomed.to])
				l.start(1)
				time.Sleep(100 * time.Millisecond)
				// The ends take turns to abort first.
				for _, e := range []end{l.ends()[aborts%2], l.ends()[1-aborts%2]} {
					e.close()
					e.awaitEvent("closed", e.id)
				}
				aborts++
				return bystander.arrived(1)
			})
			t.Logf("the message arrived beside %d aborts", aborts)
			leave(nodes...)
		})
	}
}
