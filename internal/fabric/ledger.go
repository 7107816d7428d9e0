package fabric

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Kind is a class of object that the ledger counts.
type Kind uint8

// The kinds, parents first.
const (
	KindFabric Kind = iota
	KindDomain
	KindAV
	KindCQ
	KindEQ
	KindEndpoint
	KindMR
	KindPages
	kinds
)

var kindNames = [kinds]string{"fabric", "domain", "av", "cq", "eq", "endpoint", "mr", "pages"}

func (k Kind) String() string { return kindNames[k] }

// Closed records one close.
type Closed struct {
	Kind Kind
	NIC  string // empty for pages
}

func (c Closed) String() string { return strings.TrimSpace(c.Kind.String() + " " + c.NIC) }

// LedgerState is a copy of the process's ledger.
type LedgerState struct {
	Open       [kinds]int // by Kind
	Closes     uint64     // since the process began
	Latest     []Closed   // the last of those, oldest first
	OutOfOrder int        // closes of an object that another still depended on
	Refused    int        // closes that libfabric refused
	Fault      string     // the first close of either sort
}

// Empty reports whether everything that was opened has been closed, in order.
func (s LedgerState) Empty() bool {
	return s.Open == [kinds]int{} && s.OutOfOrder == 0 && s.Refused == 0
}

func (s LedgerState) String() string {
	if s.Empty() {
		return "empty"
	}
	var parts []string
	for kind, n := range s.Open {
		if n != 0 {
			parts = append(parts, fmt.Sprintf("%d %s open", n, Kind(kind)))
		}
	}
	if s.Fault != "" {
		parts = append(parts, fmt.Sprintf("%d closed out of order, %d refused, first: %s", s.OutOfOrder, s.Refused, s.Fault))
	}
	return strings.Join(parts, ", ")
}

// Ledger says what is open in this process, and how the rest was closed.
func Ledger() LedgerState {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	state := ledger.state
	next := state.Closes % latestCloses
	if state.Closes >= latestCloses {
		state.Latest = slices.Clone(ledger.latest[next:])
	}
	state.Latest = append(state.Latest, ledger.latest[:next]...)
	return state
}

const latestCloses = 256

var ledger struct {
	mu     sync.Mutex // also guards every entry
	state  LedgerState
	latest [latestCloses]Closed // a ring, indexed by state.Closes
}

// entry is one object's line in the ledger.
type entry struct {
	Closed
	open       bool
	parents    [2]*entry
	dependents [kinds]int

	refs      int          // references by shm neighbours, and by dependents that are not yet released
	lingering func() error // its release, once it is closed but still referenced
}

// enter records a newly opened object, which must close before its parents.
func (e *entry) enter(kind Kind, nic string, parents ...*entry) {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	e.Closed, e.open = Closed{kind, nic}, true
	copy(e.parents[:], parents)
	for _, parent := range parents {
		parent.dependents[kind]++
		parent.refs++
	}
	ledger.state.Open[kind]++
}

// usable returns an error once the object is closed, since libfabric would crash on it.
func (e *entry) usable() error {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if !e.open {
		return fmt.Errorf("%s is closed", e.Closed)
	}
	return nil
}

// leave closes the object, unless it is closed already. With dependents it stays open: not every
// provider survives such a close. release runs now or, if the object is referenced, when the last
// reference ends.
func (e *entry) leave(release func() error) error {
	if now, err := e.claim(release); !now {
		return err
	}
	return e.finish(release)
}

// claim marks the object as closed, and reports whether the caller is to release it now.
func (e *entry) claim(release func() error) (bool, error) {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	if !e.open {
		return false, nil
	}
	for kind, n := range e.dependents {
		if n > 0 {
			ledger.state.OutOfOrder++
			return false, e.fault(fmt.Errorf("%d %s must close first", n, Kind(kind)))
		}
	}
	e.open = false
	if e.refs > 0 {
		e.lingering = release
		e.count(-1)
	}
	return e.refs == 0, nil
}

// count changes what the object's parents think depends on them.
func (e *entry) count(change int) {
	for _, parent := range e.parents {
		if parent != nil {
			parent.dependents[e.Kind] += change
		}
	}
}

func (e *entry) finish(release func() error) error {
	if err := e.record(release()); err != nil { // unpinning takes long, so release runs without the ledger's lock
		return err
	}
	for _, parent := range e.parents {
		if parent != nil {
			parent.unref()
		}
	}
	return nil
}

func (e *entry) record(refusal error) error {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	lingered := e.lingering != nil
	e.lingering = nil
	if refusal != nil {
		e.open = !lingered
		ledger.state.Refused++
		return e.fault(refusal)
	}
	if !lingered {
		e.count(-1)
	}
	ledger.state.Open[e.Kind]--
	ledger.latest[ledger.state.Closes%latestCloses] = e.Closed
	ledger.state.Closes++
	return nil
}

// ref puts off the release of an open object, and so of its parents, until unref.
func (e *entry) ref() {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	e.refs++
}

func (e *entry) unref() {
	ledger.mu.Lock()
	e.refs--
	release, due := e.lingering, e.refs == 0 && e.lingering != nil
	ledger.mu.Unlock()
	if due {
		_ = e.finish(release) // the ledger records a refusal
	}
}

func (e *entry) fault(cause error) error {
	err := fmt.Errorf("close %s: %w", e.Closed, cause)
	if ledger.state.Fault == "" {
		ledger.state.Fault = err.Error()
	}
	return err
}
