package fabric

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// The shm provider assumes that peers never leave. This file makes it safe for
// them to, by steering around four of its faults:
//
//  1. Endpoints of one process share one mapping of each other's memory, which
//     a close takes away. So a closed endpoint lingers until its neighbours let go.
//  2. A name whose file is gone shares its slot with the next peer. So it is
//     never given to libfabric.
//  3. A removed peer's queued messages still point at it, and its slot still
//     looks connected to the next peer in it. So removal waits until the peer
//     has gone, and clears the slot. From 2.0 the slot cannot be found, and is
//     never used again.
//  4. Before 2.0, an endpoint crashes on a dialler whose file is gone. So a
//     dialler that closes unanswered leaves its file to the sweep.

const (
	shmSlots     = 256 // the provider's limit on an endpoint's peers
	shmIdlePeers = 16  // removed peers that are kept before any is checked on; each maps megabytes
	shmSettle    = time.Second

	// nobody is the address of an shm endpoint that has gone. Posts to it get ErrAgain.
	nobody = ^Addr(0)
)

// shmEndpoint is the extra state of an shm endpoint, which its AV shares.
type shmEndpoint struct {
	name    string
	entry   *entry
	file    *os.File // its own, locked
	peers   map[string]*shmPeer
	spent   int            // slots that cannot be used again
	refused [shmSlots]bool // by Addr: the last post was refused, as all are until the peer answers the dial

	// Under neighbourhood.mu:
	closed     bool
	neighbours map[*shmEndpoint]bool // open endpoints that may touch this one's memory
}

type shmPeer struct {
	addr    Addr
	removed time.Time // zero while in use
}

// neighbourhood is this process's shm endpoints, open and lingering.
var neighbourhood = struct {
	mu     sync.Mutex
	byName map[string]*shmEndpoint
}{byName: map[string]*shmEndpoint{}}

func newSHMEndpoint(name string, e *entry) (*shmEndpoint, error) {
	file, err := lockFile(shmPath(name))
	if err != nil {
		return nil, fmt.Errorf("lock the endpoint's file: %w", err)
	}
	s := &shmEndpoint{name: name, entry: e, file: file, peers: map[string]*shmPeer{}, neighbours: map[*shmEndpoint]bool{}}
	neighbourhood.mu.Lock()
	defer neighbourhood.mu.Unlock()
	neighbourhood.byName[name] = s
	return s, nil
}

func isOwnSHM(name string) bool { return strings.HasPrefix(name, ownSHMPrefix()) }

// meet reports whether a peer is there. If it is in this process, each now keeps the other mapped.
func (s *shmEndpoint) meet(name string) bool {
	if !isOwnSHM(name) {
		_, err := os.Stat(shmPath(name))
		return err == nil
	}
	neighbourhood.mu.Lock()
	defer neighbourhood.mu.Unlock()
	other := neighbourhood.byName[name]
	if other == nil || other.closed {
		return false
	}
	if other != s {
		s.keptBy(other)
		other.keptBy(s)
	}
	return true
}

func (s *shmEndpoint) keptBy(other *shmEndpoint) {
	if !s.neighbours[other] {
		s.neighbours[other] = true
		s.entry.ref()
	}
}

// letGo says that s will not touch these endpoints again, which may end their lingering.
func (s *shmEndpoint) letGo(of func(*shmEndpoint) bool) {
	var referenced []*entry
	neighbourhood.mu.Lock()
	for _, other := range neighbourhood.byName {
		if other.neighbours[s] && of(other) {
			delete(other.neighbours, s)
			referenced = append(referenced, other.entry)
		}
	}
	neighbourhood.mu.Unlock()
	for _, e := range referenced {
		e.unref()
	}
}

func (s *shmEndpoint) insert(av *AV, name string) (Addr, error) {
	if p := s.peers[name]; p != nil {
		p.removed = time.Time{}
		return p.addr, nil
	}
	if err := s.reclaim(av); err != nil {
		return 0, err
	}
	if len(s.peers)+s.spent >= shmSlots {
		return 0, fmt.Errorf("the endpoint has had the %d peers that shm allows; use TCP", shmSlots)
	}
	if !s.meet(name) {
		return nobody, nil
	}
	addr, err := av.insert([]byte(name))
	if err != nil || !isOwnSHM(name) && !s.meet(name) { // it may have left in between
		return nobody, err
	}
	s.peers[name] = &shmPeer{addr: addr}
	return addr, nil
}

func (s *shmEndpoint) remove(addr Addr) {
	for _, p := range s.peers {
		if p.addr == addr {
			p.removed = time.Now()
		}
	}
}

func hasGone(name string) bool {
	if !isOwnSHM(name) {
		return !shmOwnerIsAlive(name)
	}
	neighbourhood.mu.Lock()
	defer neighbourhood.mu.Unlock()
	other := neighbourhood.byName[name]
	return other == nil || other.closed
}

// reclaim frees the slots and mappings of removed peers that have gone.
func (s *shmEndpoint) reclaim(av *AV) error {
	var idle []string
	for name, p := range s.peers {
		if !p.removed.IsZero() && (time.Since(p.removed) > shmSettle || len(s.peers) > shmSlots/2) {
			idle = append(idle, name)
		}
	}
	if len(idle) < shmIdlePeers && len(s.peers) < shmSlots {
		return nil
	}
	gone := slices.DeleteFunc(idle, func(name string) bool { return !hasGone(name) })
	// A slot is the peer's padded name, its number for us (-1: none), and two flags.
	unconnected := append(bytes.Repeat([]byte{0xff}, 8), make([]byte, 8)...)
	if err := s.patch(gone, maxName, unconnected); err != nil {
		return err
	}
	for _, name := range gone {
		if err := av.remove(s.peers[name].addr); err != nil {
			return err
		}
		s.notePost(s.peers[name].addr, false)
		delete(s.peers, name)
	}
	if loadedVersion() >= v2_0 {
		s.spent += len(gone)
	}
	s.letGo(func(other *shmEndpoint) bool { return slices.Contains(gone, other.name) })
	return nil
}

// patch mends the endpoint's file for a libfabric before 2.0, by writing at an
// offset from each name. The file ends with the peers' slots and its own name.
func (s *shmEndpoint) patch(names []string, offset int, value []byte) error {
	if len(names) == 0 || loadedVersion() >= v2_0 {
		return nil
	}
	content, err := os.ReadFile(s.file.Name())
	for _, name := range names {
		padded := append([]byte(name), make([]byte, maxName-len(name))...)
		if at := lastIndex(content, padded); err == nil && at >= 0 {
			_, err = s.file.WriteAt(value, int64(at+offset))
		}
	}
	return err
}

// lastIndex is bytes.LastIndex, at the speed of bytes.Index: the file has 16 MiB.
func lastIndex(content, pattern []byte) int {
	for last := -1; ; {
		next := bytes.Index(content[last+1:], pattern)
		if next < 0 {
			return last
		}
		last += 1 + next
	}
}

func (s *shmEndpoint) notePost(to Addr, refused bool) {
	if to < shmSlots {
		s.refused[to] = refused
	}
}

// retire follows the caller's Close: the endpoint is never driven again.
func (s *shmEndpoint) retire() {
	neighbourhood.mu.Lock()
	s.closed = true
	neighbourhood.mu.Unlock()
	s.letGo(func(*shmEndpoint) bool { return true })
}

// close wraps libfabric's own close, which removes the file by the name that is written within it.
// Blanking that name keeps the file for a peer that has yet to answer; see fault 4 above.
func (s *shmEndpoint) close(closeEndpoint func() error) error {
	for name, p := range s.peers {
		if p.addr < shmSlots && s.refused[p.addr] && !isOwnSHM(name) && shmOwnerIsAlive(name) {
			_ = s.patch([]string{s.name}, 0, []byte{0}) // failing that, the peer takes its chances
			sweepSHM(shmDirectory, time.Now())
			break
		}
	}
	if err := closeEndpoint(); err != nil {
		return err
	}
	neighbourhood.mu.Lock()
	delete(neighbourhood.byName, s.name)
	neighbourhood.mu.Unlock()
	return s.file.Close()
}
