package main

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// A note is what one rank of a mesh tells another in a call that they all make.
type note struct {
	rank, ranks uint32 // at connect
	window      uint64 // at a registration; 0: this rank has failed
}

// notes is the registered memory and the requests with which a mesh's ranks exchange notes. Both
// slices have an element for the send to each rank, and then one for the receive from each.
type notes struct {
	memory   []note
	region   *endpoint.Region
	requests []flow.Request
	failure  error // ends all exchanges, since the last one's requests may still be pending
}

func newNotes(conn *endpoint.Conn, ranks int) (*notes, error) {
	memory := allocate[note](2 * ranks)
	region, err := conn.Register(endpoint.Memory{Addr: uintptr(unsafe.Pointer(&memory[0])), Size: uintptr(len(memory)) * unsafe.Sizeof(note{})})
	if err != nil {
		deallocate(memory)
		return nil, err
	}
	return &notes{memory: memory, region: region, requests: allocate[flow.Request](2 * ranks)}, nil
}

// exchange sends a note on each of out, and returns the one that came on each of in.
func (n *notes) exchange(out, in []*endpoint.Conn, say func(i int) note) ([]note, error) {
	refused, err := n.run(slices.Concat(out, in), func(i int, r *flow.Request) {
		if r.Op = flow.Recv; i < len(out) {
			r.Op, n.memory[i] = flow.Send, say(i)
		}
		r.Buffers[0] = flow.Buffer{Data: unsafe.Pointer(&n.memory[i]), Size: uint64(unsafe.Sizeof(note{})), Region: n.region.ID()}
	})
	if err := cmp.Or(err, refused); err != nil {
		return nil, err
	}
	return slices.Clone(n.memory[len(out):]), nil
}

// run posts a request on each connection, and waits for them all. It gives up with err when a
// connection fails, because other ranks may have given up too. If a request fails and its
// connection lives, that is returned as refused, and later runs can still be made.
func (n *notes) run(conns []*endpoint.Conn, fill func(i int, r *flow.Request)) (refused, err error) {
	if n.failure != nil {
		return nil, n.failure
	}
	var pending []progress.Pending
	places := make(map[*flow.Request]*endpoint.Conn, len(conns))
	for i, conn := range conns {
		r := &n.requests[i]
		*r = flow.Request{Connection: conn.ID(), Count: 1}
		fill(i, r)
		conn.Engine().Post(r)
		pending, places[r] = append(pending, progress.Pending{Engine: conn.Engine(), Request: r}), conn
	}
	for len(pending) > 0 && n.failure == nil {
		progress.Wait(nil, pending...)
		pending = slices.DeleteFunc(pending, func(p progress.Pending) bool {
			done, kind := p.Request.Result()
			switch conn := places[p.Request]; {
			case kind == 0:
			case conn.Err() != nil:
				n.failure = cmp.Or(n.failure, connectionFailure(conn.Err()))
			default:
				refused = &wire.Error{Kind: kind, Peer: conn.Peer(), Cause: "refused a request"}
			}
			return done
		})
	}
	return refused, n.failure
}

// free releases the notes' memory. The connections must have ended.
func (n *notes) free() {
	n.region.Release()
	// With a request pending, the memory is leaked on purpose: a stuck domain may still write to
	// it.
	for i := range n.requests {
		if done, _ := n.requests[i].Result(); !done && n.requests[i].Count > 0 {
			return
		}
	}
	deallocate(n.memory)
	deallocate(n.requests)
}
