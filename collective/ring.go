package collective

// Long vectors move in chunks, several at a time, so that one chunk is reduced
// while others travel. Smaller chunks measured slower on TCP.
const (
	chunkSize = 2 << 20
	lanes     = 2
	// Each lane receives into one chunk of scratch while it sends from another.
	scratchSize = max(2*lanes*chunkSize, halvingMax)
)

// A ring is a reduce-scatter, an all-gather, or one after the other. Each takes
// p-1 steps, and sends (p-1)/p of the vector. The vector is cut into a block for
// each rank, and a lane takes the same chunk of every block round the ring.
type ring struct {
	src  []byte // the vector to reduce; nil for an all-gather
	own  []byte // receives this rank's block of the result, in a reduce-scatter
	all  []byte // receives every block; nil for a reduce-scatter
	unit int    // bytes in an element
}

type lane struct {
	offset, step   int
	sent, received transfer
	scratch        [2][]byte
}

func (r *run) ring(v ring) {
	first, end := 0, 2*(r.size-1)
	var scratch []byte
	if v.src == nil {
		first = r.size - 1
	} else if scratch = r.memory(&r.g.scratch, scratchSize); scratch == nil {
		return
	}
	if v.all == nil {
		end = r.size - 1
	}
	blockSize := (max(len(v.src), len(v.all))/v.unit + r.size - 1) / r.size * v.unit
	p := ringPass{r, v, blockSize}

	// Every rank visits the lanes in the same order, which keeps messages matched.
	var all [lanes]lane
	for i := range all {
		l := &all[i]
		l.offset, l.step = i*chunkSize, first
		l.scratch = [2][]byte{piece(scratch, 2*i*chunkSize, chunkSize), piece(scratch, (2*i+1)*chunkSize, chunkSize)}
		p.start(l)
	}
	for i := 0; all[i].offset < blockSize && r.err == nil; {
		l := &all[i]
		p.complete(l)
		if l.step++; l.step == end {
			l.offset, l.step = l.offset+lanes*chunkSize, first
		}
		p.start(l)
		i = (i + 1) % lanes
		if all[i].offset >= blockSize {
			i = 0
		}
	}
}

type ringPass struct {
	*run
	v         ring
	blockSize int
}

// chunk returns a lane's chunk of the block that this rank receives in a step.
func (p ringPass) chunk(vector []byte, l *lane, step int) []byte {
	return piece(piece(vector, p.around(-2-step)*p.blockSize, p.blockSize), l.offset, chunkSize)
}

// result is where a chunk that arrives in a step ends up, and is sent on from.
func (p ringPass) result(l *lane, step int) []byte {
	switch {
	case step >= p.size-2 && p.v.all != nil:
		return p.chunk(p.v.all, l, step)
	case step < 0:
		return p.chunk(p.v.src, l, step)
	case step == p.size-2:
		return piece(p.v.own, l.offset, chunkSize)
	}
	return l.scratch[step%2][:len(p.chunk(p.v.src, l, step))]
}

func (p ringPass) inbox(l *lane) []byte {
	if l.step >= p.size-1 {
		return p.result(l, l.step)
	}
	return inbox(p.result(l, l.step), p.chunk(p.v.src, l, l.step), l.scratch[l.step%2])
}

func (p ringPass) start(l *lane) {
	l.received = p.recv(p.around(-1), p.inbox(l))
	l.sent = p.send(p.around(1), p.result(l, l.step-1))
}

func (p ringPass) complete(l *lane) {
	p.wait(l.received)
	if l.step < p.size-1 {
		p.combine(p.result(l, l.step), p.inbox(l), p.chunk(p.v.src, l, l.step))
	}
	if l.step == p.size-2 {
		p.finish(p.result(l, l.step))
	}
	p.wait(l.sent)
}
