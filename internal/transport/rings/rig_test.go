package rings

import (
	"bufio"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/transport"
)

const (
	childVariable = "RINGS_TEST_PARENT"
	patience      = 30 * time.Second
	bufferSize    = 8 << 20
)

func TestMain(m *testing.M) {
	if parent := os.Getenv(childVariable); parent != "" {
		runChild(parent)
	}
	goleak.VerifyTestMain(m)
}

// An end is a transport, and a record of all that it has reported.
type end struct {
	transport.Transport
	buffer  []byte // where writes land; an address is an offset
	packets []string
	ended   map[uint32]error
	landed  map[uint32]uint32 // lengths, by completion data
	news    []string          // packets and what the links heard, in order
	log     []string

	onLanded func()
}

func openEnd() (e *end, err error) {
	e = &end{buffer: make([]byte, bufferSize), ended: map[uint32]error{}, landed: map[uint32]uint32{}, onLanded: func() {}}
	e.Transport, err = Open(transport.Events{
		Received: func(_ int, packet []byte) {
			e.packets, e.news = append(e.packets, string(packet)), append(e.news, "packet")
		},
		Ended: func(_ int, op uint32, _ int, err error) {
			if _, twice := e.ended[op]; twice {
				panic(fmt.Sprint("operation ", op, " ended twice"))
			}
			e.ended[op] = err
		},
		Landed: func(_ int, data, length uint32) { e.landed[data] += length; e.onLanded() },
		Locate: func(_ uint32, to transport.Target, length int) []byte {
			address := to.Address
			if address+uint64(length) > bufferSize {
				return nil
			}
			return e.buffer[address:][:length]
		},
		Log: func(_ slog.Level, text string) { e.log = append(e.log, text) },
	})
	return e, err
}

func newEnd(t testing.TB) *end {
	e, err := openEnd()
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

func (e *end) Disturbed()      { e.news = append(e.news, "disturbed") }
func (e *end) Refused(error)   { e.news = append(e.news, "refused") }
func (e *end) address() string { return e.Rails()[0].Address }

// join links two ends, and aims each link at the other's port.
func join(a, b *end) (ab, ba transport.Link) {
	ab, ba = a.Link(0, b.address(), a), b.Link(0, a.address(), b)
	ab.Aim(ba.Port().Address())
	ba.Aim(ab.Port().Address())
	return ab, ba
}

// put writes bytes to an address, with the operation's number as completion data.
func put(l transport.Link, op uint32, bytes []byte, address uint64) error {
	piece := transport.Piece{Op: op, Length: uint32(len(bytes)), Data: unsafe.Pointer(&bytes[0])}
	return l.Write(piece, transport.Target{Address: address}, op)
}

// settle steps some ends for long enough to notice every change.
func settle(ends ...*end) {
	for range 4 * lookEvery {
		for _, e := range ends {
			e.Step()
		}
	}
}

// until steps the end, sleeping whenever it allows, and tells whether done came true.
// Nothing but a lost bell makes it give up.
func (e *end) until(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); e.Step() {
		if fds, rest := e.Arm(nil); rest == transport.Block {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fds[0]), Events: unix.POLLIN}}, int(patience.Milliseconds()))
		}
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// runChild greets its parent, prints its addresses, and takes what comes until it is killed.
func runChild(parent string) {
	e, err := openEnd()
	if err != nil {
		panic(err)
	}
	l := e.Link(0, parent, e)
	if err := l.Send([]byte("hello")); err != nil {
		panic(err)
	}
	fmt.Println(e.address(), l.Port().Address())
	e.until(func() bool { return false })
	os.Exit(1)
}

// spawn starts a process, and returns a link that is aimed at it.
func spawn(t *testing.T, parent *end) (*os.Process, transport.Link) {
	child := exec.Command(os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childVariable+"="+parent.address()), os.Stderr
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	addresses, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	name, port, _ := strings.Cut(strings.TrimSpace(addresses), " ")
	l := parent.Link(0, name, parent)
	l.Aim(port)
	return child.Process, l
}
