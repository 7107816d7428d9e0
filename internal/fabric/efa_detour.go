package fabric

import (
	"errors"
	"io"
	"slices"
	"time"
)

const (
	spareReceives = 64
	// spareLife is how long a spare serves at least. Sends to a peer that keeps
	// refusing them would otherwise cost an endpoint each.
	spareLife = 250 * time.Millisecond
)

// detour keeps a Frames endpoint of the efa fabric able to reach its peers.
//
// That fabric numbers the messages from one endpoint to another, and delivers
// them strictly in order. So after one has failed, no later one is ever
// delivered, though each seems to succeed. Only another endpoint starts again
// from zero. A peer to which a send has failed is therefore reached from a spare
// endpoint, and when a send from that fails, from a new spare.
type detour struct {
	av      *AV    // the main endpoint's
	targets []Addr // of its sends in flight, by operation; nobody for the rest
	lost    map[Addr]bool
	spares  []*spare // the last one sends, and the others wait for their sends to end
	merged  []Completion
}

// spare is an endpoint that only sends.
type spare struct {
	av       *AV
	cq       *CQ
	ep       *Endpoint
	addrs    map[Addr]Addr // by the main endpoint's address for the same peer
	opened   time.Time
	inFlight int
	spoilt   bool // a send has failed
}

func newDetour(av *AV, ops int) *detour {
	return &detour{av: av, targets: slices.Repeat([]Addr{nobody}, ops), lost: make(map[Addr]bool)}
}

// send posts from the main endpoint, e, unless that has lost the peer.
func (d *detour) send(e *Endpoint, op int, buf Buffer, to Addr) error {
	if len(d.lost) == 0 || !d.lost[to] {
		err := e.send(op, buf, to)
		if err == nil {
			d.targets[op] = to
		}
		return err
	}
	s, err := d.spareFor(e)
	if err != nil {
		return err
	}
	addr, known := s.addrs[to]
	if !known {
		if addr, err = s.av.Insert(d.av.kept[to]); err != nil {
			return err
		}
		s.addrs[to] = addr
	}
	if err = s.ep.send(op, buf, addr); err == nil {
		s.inFlight++
	}
	return err
}

func (d *detour) spareFor(e *Endpoint) (*spare, error) {
	if n := len(d.spares); n > 0 {
		if s := d.spares[n-1]; !s.spoilt || time.Since(s.opened) < spareLife {
			return s, nil
		}
	}
	s := &spare{addrs: make(map[Addr]Addr), opened: time.Now()}
	if err := s.open(e.cq.domain, len(d.targets)); err != nil {
		return nil, errors.Join(err, s.close())
	}
	d.spares = append(d.spares, s)
	return s, nil
}

// ended notes the main endpoint's completions, and adds those of the spares.
func (d *detour) ended(done []Completion) ([]Completion, error) {
	for i := range done {
		if c := &done[i]; c.Op >= 0 && d.targets[c.Op] != nobody {
			if d.leavesGap(c) {
				d.lost[d.targets[c.Op]] = true
			}
			d.targets[c.Op] = nobody
		}
	}
	if len(d.spares) == 0 {
		return done, nil
	}
	d.merged = append(d.merged[:0], done...)
	for _, s := range d.spares {
		sent, err := s.cq.Read()
		if err != nil {
			return d.merged, err
		}
		for i := range sent {
			if c := &sent[i]; c.Op >= 0 {
				s.inFlight--
				s.spoilt = s.spoilt || d.leavesGap(c)
			}
		}
		d.merged = append(d.merged, sent...)
	}
	return d.merged, d.closeIdleSpare()
}

// leavesGap reports whether a peer may now be waiting for a message that will never come.
func (d *detour) leavesGap(c *Completion) bool { return c.Err != 0 && !d.av.nic.EndpointGone(c) }

// closeIdleSpare closes a replaced spare once it has nothing in flight, which fi_close would wait for.
func (d *detour) closeIdleSpare() error {
	for i, s := range d.spares[:len(d.spares)-1] {
		if s.inFlight == 0 {
			d.spares = slices.Delete(d.spares, i, i+1)
			return s.close()
		}
	}
	return nil
}

func (d *detour) close() (err error) {
	for _, s := range d.spares {
		err = errors.Join(err, s.close())
	}
	d.spares = nil
	return err
}

func (s *spare) open(domain *Domain, ops int) (err error) {
	if s.av, err = domain.OpenAV(); err != nil {
		return err
	}
	if s.cq, err = domain.OpenCQ(ops); err != nil {
		return err
	}
	s.ep, err = domain.OpenEndpoint(s.av, s.cq, EndpointOptions{Role: Frames, Ops: ops, spare: true})
	return err
}

// close closes as much as open opened.
func (s *spare) close() (err error) {
	release := func(opened bool, handle io.Closer) {
		if opened {
			err = errors.Join(err, handle.Close())
		}
	}
	release(s.ep != nil, s.ep)
	release(s.cq != nil, s.cq)
	release(s.av != nil, s.av)
	return err
}
