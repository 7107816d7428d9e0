package collective

// Long vectors move in chunks, several at a time, so that one chunk is reduced
// while others travel. Smaller chunks measured slower on TCP.
const (
	chunkSize = 2 << 20
	lanes     = 2
	// Each lane receives into one chunk of scratch while it sends from another.
	scratchSize = 2 * lanes * chunkSize
)

// A ring is a reduce-scatter, an all-gather, or one after the other. Each takes
// p-1 steps, and sends (p-1)/p of the vector. The vector has a block for each
// rank, of any length, and a lane takes the same chunk of every block round the ring.
type ring struct {
	src [][]byte // the blocks to reduce; nil for an all-gather
	own []byte   // receives this rank's block of the result, in a reduce-scatter
	all [][]byte // receive every block; nil for a reduce-scatter
}

// blocks cuts a vector between its elements, into blocks of which only the last are shorter.
func (r *run) blocks(vector []byte, count int) [][]byte {
	unit := r.reducer.typ.Size()
	blocks, size := make([][]byte, count), (len(vector)/unit+count-1)/count*unit
	for i := range blocks {
		blocks[i] = piece(vector, i*size, size)
	}
	return blocks
}

type lane struct {
	offset, step   int
	sent, received transfer
	scratch        [2][]byte
}

func (r *run) ring(v ring) {
	if r.size == 1 {
		if v.src != nil && r.err == nil {
			move(v.own, v.src[0])
		}
		return
	}
	first, end, blocks := 0, 2*(r.size-1), v.src
	var scratch []byte
	if v.src == nil {
		first, blocks = r.size-1, v.all
	} else {
		scratch = r.borrow(scratchSize)
		defer r.giveBack(scratch)
	}
	if v.all == nil {
		end = r.size - 1
	}
	if r.err != nil {
		return
	}
	longest := 0
	for _, b := range blocks {
		longest = max(longest, len(b))
	}
	p := ringPass{r, v}

	// Every rank visits the lanes in the same order, which keeps messages matched.
	var all [lanes]lane
	for i := range all {
		l := &all[i]
		l.offset, l.step = i*chunkSize, first
		l.scratch = [2][]byte{piece(scratch, 2*i*chunkSize, chunkSize), piece(scratch, (2*i+1)*chunkSize, chunkSize)}
		p.start(l)
	}
	for i := 0; all[i].offset < longest && r.err == nil; {
		l := &all[i]
		p.complete(l)
		if l.step++; l.step == end {
			l.offset, l.step = l.offset+lanes*chunkSize, first
		}
		p.start(l)
		i = (i + 1) % lanes
		if all[i].offset >= longest {
			i = 0
		}
	}
}

type ringPass struct {
	*run
	v ring
}

// chunk returns a lane's chunk of the block that this rank receives in a step.
func (p ringPass) chunk(blocks [][]byte, l *lane, step int) []byte {
	return piece(blocks[p.around(-2-step)], l.offset, chunkSize)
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
