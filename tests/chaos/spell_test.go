package chaos

import (
	"cmp"
	"fmt"
	"time"
)

// A spell is the life of one link in a job.
type spell struct {
	link
	from, to *life
	period   gap       // from the connect until something ended it
	cause    *incident // nil if it lasted to the job's end
	told     *life     // the end that had to fail, if it lived to do so
	toldAt   moment
}

// keepConnected has one rank send to another, on a new link whenever the last has ended.
func (j *job) keepConnected(from, to *seat) {
	for !j.t.Failed() {
		s := spell{from: from.current.Load(), to: to.current.Load()}
		if s.loss() != nil {
			time.Sleep(20 * time.Millisecond) // until its successor runs
			continue
		}
		s.link = newLink(s.from.puppet, s.to.puppet)
		start := j.startMessages
		if s.isOneSided() {
			start = j.startOneSided
		}
		if !start(&s) {
			continue
		}
		aborter := j.watch(&s, from, to)
		j.tasks.Go(func() { j.wrapUp(s, aborter) })
		if s.cause == nil {
			return
		}
	}
}

// startMessages tells whether the link got under way.
func (j *job) startMessages(s *spell) bool {
	s.receiver.tell("listen", s.receiver.id, "")
	j.expect(*s, "listen", func() bool { return s.receiver.said("handle", s.receiver.id) != nil || s.loss() != nil })
	if s.loss() != nil || j.t.Failed() {
		s.receiver.close()
		return false
	}
	s.period.from = now()
	s.dial(s.receiver.said("handle", s.receiver.id)[0].text)
	s.flow()
	return true
}

func (s spell) loss() *incident { return cmp.Or(s.from.loss.Load(), s.to.loss.Load()) }

// expect counts a hang if a condition never holds.
func (j *job) expect(s spell, what string, holds func() bool) bool {
	if holdsWithin(patience, func() bool { return holds() || j.t.Failed() }) {
		return holds()
	}
	j.report.count(hangs, 1)
	j.t.Errorf("%.3f %s hangs: gave up waiting for it to %s", now().Seconds(), s.link, what)
	return false
}

// watch follows a link until a fault ends it, or it has shown that it works
// after the last fault. It returns the end that aborted it, if one did.
func (j *job) watch(s *spell, from, to *seat) (aborter *life) {
	for afterwards := 0; afterwards < 12; {
		moved := s.receiver.moved()
		going := j.expect(*s, "carry a message", func() bool {
			if s.cause = s.loss(); s.cause != nil {
				return true
			}
			// NCCL aborts only what it has finished connecting.
			for l, abort := range map[*life]*incident{s.from: from.abort.Load(), s.to: to.abort.Load()} {
				if moved > 0 && abort != nil && abort.from > s.period.from {
					s.cause, aborter = abort, l
				}
			}
			return s.cause != nil || s.receiver.moved() > moved || s.sender.failed() || s.receiver.failed()
		})
		if s.cause == nil && (s.sender.failed() || s.receiver.failed()) {
			j.report.count(falseAlarms, 1)
			j.t.Errorf("%.3f %s failed, though both live", now().Seconds(), s.link)
			break
		}
		if !going || s.cause != nil {
			break
		}
		if j.over.Load() {
			afterwards++
		}
	}
	s.period.to = now()
	return aborter
}

// wrapUp waits until the end that a fault left behind has been told, and closes the link.
func (j *job) wrapUp(s spell, aborter *life) {
	sides := map[*life]end{s.from: s.sender, s.to: s.receiver}
	if aborter != nil {
		sides[aborter].close()
		delete(sides, aborter)
	}
	for l, e := range sides {
		// A listener that has accepted nobody waits on nobody.
		waits := s.cause != nil && (l == s.from || e.said("open", e.id) != nil)
		if waits && j.expect(s, "fail", func() bool { return e.failed() || l.loss.Load() != nil }) && e.failed() {
			failure := e.said("failed", e.id)[0]
			s.told, s.toldAt = l, failure.at
			// An abort is not heard of if the rank dies straight after it.
			s.cause = cmp.Or(s.lossBefore(failure.at), s.cause)
			if failure.text != fmt.Sprint(ncclRemoteError) {
				j.t.Errorf("%s failed at %s with result %s", s.link, l, failure.text)
			}
		}
		if s.cause != nil {
			e.close()
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.spells = append(j.spells, s)
}

// lossBefore returns what befell the end that was not told, by some moment.
func (s spell) lossBefore(at moment) *incident {
	for _, l := range []*life{s.from, s.to} {
		if loss := l.loss.Load(); l != s.told && loss != nil && loss.from < at {
			return loss
		}
	}
	return nil
}
