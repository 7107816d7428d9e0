package rings

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testHub admits every ring, and passes all records to whoever polls it.
type testHub struct {
	*switchboard
	deliver func(record []byte)
}

func listen(report func(error)) (h *testHub, err error) {
	h = new(testHub)
	pass := func(record []byte) bool { h.deliver(record); return true }
	h.switchboard, err = newSwitchboard(func(uint64) sink { return pass }, report)
	return h, err
}

func (h *testHub) poll(deliver func(record []byte)) {
	h.deliver = deliver
	h.Poll()
}

func open(t *testing.T) *testHub {
	p, err := listen(func(err error) { t.Error(err) })
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func dial(t *testing.T, from, to *testHub) *writer {
	w, err := from.Dial(to.Name(), 0, smallestRing)
	must(t, err)
	return w
}

func say(w *writer, text string) {
	copy(w.Reserve(len(text)), text)
	w.Commit()
}

// heard polls for long enough to notice every change, and returns the records.
func heard(p *testHub) string {
	var records []string
	for range 3 * lookEvery {
		p.poll(func(record []byte) { records = append(records, string(record)) })
	}
	return strings.Join(records, " ")
}

// sleep tells whether the switchboard was woken. Nothing but a lost bell takes this long.
func sleep(p *testHub) bool {
	fd, idle := p.Arm()
	if !idle {
		return true
	}
	count, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 30_000)
	return count != 0
}

func TestRecordsArriveWholeAndInOrderWhileBothEndsSleep(t *testing.T) {
	const count = 20_000
	records := func() func() []byte {
		source := rand.NewChaCha8([32]byte{1})
		random := rand.New(source)
		return func() []byte {
			record := make([]byte, 1+random.IntN([]int{2 * line, smallestRing / 3}[random.IntN(2)]))
			_, _ = source.Read(record)
			return record
		}
	}
	from, to := open(t), open(t)
	w, written := dial(t, from, to), make(chan struct{})
	go func() {
		defer close(written)
		next := records()
		for range count {
			record := next()
			room := w.Reserve(len(record))
			for ; room == nil; room = w.Reserve(len(record)) {
				if !sleep(from) {
					t.Error("the writer was not woken")
					return
				}
				from.poll(nil)
			}
			copy(room, record)
			w.Commit()
		}
	}()
	defer func() { <-written }()
	for next, got := records(), 0; got < count; {
		if !sleep(to) {
			t.Fatalf("the reader was not woken after %d records", got)
		}
		to.poll(func(record []byte) {
			if got++; !bytes.Equal(record, next()) {
				t.Fatalf("record %d arrived changed", got)
			}
		})
	}
}

func TestWriterThatStopsMidRecordHoldsNobodyUp(t *testing.T) {
	to := open(t)
	stopped, other := dial(t, open(t), to), dial(t, open(t), to)
	copy(stopped.Reserve(4), "late")
	say(other, "first")
	if got := heard(to); got != "first" {
		t.Fatalf("got %q", got)
	}
	stopped.Commit()
	if got := heard(to); got != "late" {
		t.Fatalf("got %q", got)
	}
}

func TestClosingDeliversWhatWasCommittedAndIsNoticed(t *testing.T) {
	from, to := open(t), open(t)
	w, back := dial(t, from, to), dial(t, to, from)
	say(w, "last")
	say(w, "words")
	copy(w.Reserve(4), "half")
	from.Close()
	if got := heard(to); got != "last words" || len(to.readers) != 0 || !back.Closed() {
		t.Fatalf("got %q, %d readers, closed: %t", got, len(to.readers), back.Closed())
	}
	if _, err := to.Dial(from.Name(), 0, smallestRing); !errors.Is(err, errGone) {
		t.Fatalf("got %v", err)
	}
}

func TestImpossibleLengthsEndOnlyTheirRing(t *testing.T) {
	for _, length := range []uint64{smallestRing, 1 << 63, wrapWord} {
		from, to := open(t), open(t)
		bad, good := dial(t, from, to), dial(t, from, to)
		*bad.word(0) = length
		say(good, "fine")
		if got := heard(to) + heard(from); got != "fine" || !bad.Closed() || good.Closed() {
			t.Errorf("%#x: got %q, closed: %t and %t", length, got, bad.Closed(), good.Closed())
		}
	}
}

func TestUnsoundRingsAreRefused(t *testing.T) {
	for name, c := range map[string]struct{ size, seals int }{
		"unsealed": {smallestRing, 0}, "empty": {-headerSize, unix.F_SEAL_SHRINK}, "uneven": {3 * smallestRing, unix.F_SEAL_SHRINK},
	} {
		file, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
		must(t, err)
		must(t, unix.Ftruncate(file, int64(headerSize+c.size)))
		_, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, c.seals)
		must(t, err)
		if _, err := mapRing(file); err == nil {
			t.Errorf("%s was mapped", name)
		}
		must(t, unix.Close(file))
	}
}

func TestOnlyWeftsSocketsAreDialled(t *testing.T) {
	if _, err := open(t).Dial("weft_test_other", 0, smallestRing); err == nil || errors.Is(err, errGone) {
		t.Fatalf("got %v", err)
	}
}

func TestOtherUsersAreRefusedBothWays(t *testing.T) {
	const nobody, unchanged = 65534, ^uintptr(0)
	ours, opened := open(t), make(chan *testHub)
	go func() {
		runtime.LockOSThread() // the thread ends with its other user
		defer close(opened)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged); errno != 0 {
			return
		}
		defer unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged) //nolint:errcheck // it could be changed just now
		theirs, _ := listen(func(error) {})
		// By hand, as Dial would refuse.
		w := &writer{switchboard: theirs.switchboard}
		var file int
		w.socket, _ = newSocket()
		w.ring, file, _ = newRing(smallestRing)
		theirs.writers[w.socket] = w
		if err := errors.Join(unix.Connect(w.socket, socketAddress(ours.Name())), sendRing(w.socket, file, 0), unix.Close(file)); err != nil {
			t.Error(err)
		}
		say(w, "intruder")
		opened <- theirs
	}()
	theirs := <-opened
	if theirs == nil {
		t.Skip("this process cannot act as another user")
	}
	defer theirs.Close()
	if got := heard(ours); got != "" {
		t.Errorf("got %q", got)
	}
	if _, err := ours.Dial(theirs.Name(), 0, smallestRing); err == nil || !strings.Contains(err.Error(), "user 65534") {
		t.Errorf("got %v", err)
	}
}

// held counts the process's rings and descriptors.
func held(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	descriptors, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return bytes.Count(maps, []byte("weft-ring")) + len(descriptors)
}

func TestCloseLeavesNoDescriptorOrMapping(t *testing.T) {
	before := held(t)
	from, to := open(t), open(t)
	say(dial(t, from, to), "accepted")
	heard(to)
	say(dial(t, from, to), "never accepted")
	to.Close()
	from.Close()
	if after := held(t); after != before {
		t.Fatalf("held %d, and now %d", before, after)
	}
}
