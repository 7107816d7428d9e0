package endpoint

// ReleaseOwner closes what one owner has left open: its listeners, then its connections, then
// its regions. An owner is a number that the caller of Listen or Dial chose; the plugin has one
// for each NCCL communicator. Those of one kind stop together, so that their waits overlap.
func (e *Endpoint) ReleaseOwner(owner uint64) {
	if !e.Opened() {
		return
	}
	var listeners []*Listener
	var conns []*Conn
	var regions []*Region
	e.engine.Do(func() {
		for l := range e.listeners {
			if l.owner == owner {
				l.ref.Stop()
				listeners = append(listeners, l)
			}
		}
	})
	for _, l := range listeners {
		l.Close()
	}
	ran := e.engine.Do(func() {
		for c := range e.conns {
			if c.owner == owner {
				c.ref.Stop()
				conns = append(conns, c)
			}
		}
		for r := range e.regions {
			if r.owner == owner {
				regions = append(regions, r)
			}
		}
	})
	if !ran {
		<-e.ref.Done() // the endpoint has failed, and its end frees all memory
		return
	}
	for _, c := range conns {
		c.Close()
	}
	for _, r := range regions {
		r.Release()
	}
}
