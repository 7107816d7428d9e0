package chaos

// isOneSided tells whether the spell carries puts, signals and gets in place of
// messages. Every third does, so that both kinds share peers and rails.
func (s spell) isOneSided() bool { return s.sender.id%3 == 0 }

// startOneSided is startMessages for such a spell, where each end needs the other's handle.
func (j *job) startOneSided(s *spell) bool {
	handle := func(e end) []event { return e.said("handle", e.id) }
	for _, e := range s.ends() {
		e.tell("expose", e.id, "")
	}
	j.expect(*s, "listen", func() bool { return handle(s.sender) != nil && handle(s.receiver) != nil || s.loss() != nil })
	if s.loss() != nil || j.t.Failed() {
		s.sender.close()
		s.receiver.close()
		return false
	}
	s.period.from = now()
	s.sender.tell("put_to", s.sender.id, handle(s.receiver)[0].text)
	s.receiver.tell("take_from", s.receiver.id, handle(s.sender)[0].text)
	return true
}
