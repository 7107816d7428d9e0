package fabric

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forgiveFaults clears the faults that a test has provoked.
func forgiveFaults() {
	ledger.mu.Lock()
	defer ledger.mu.Unlock()
	ledger.state.OutOfOrder, ledger.state.Refused, ledger.state.Fault = 0, 0, ""
}

func TestTheLedgerKeepsTheOrder(t *testing.T) {
	defer forgiveFaults()
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		forgiveFaults()
		n := newNode(t, nic, Frames)
		if got := Ledger().String(); got != "1 fabric open, 1 domain open, 1 av open, 1 cq open, 1 endpoint open, 1 mr open, 1 pages open" {
			t.Errorf("ledger: %s", got)
		}
		early, want := []io.Closer{n.fabric, n.domain, n.av, n.cq}, "[endpoint mr cq av domain fabric]"
		if nic.Traits.EndpointMR {
			early, want = append(early, n.ep), "[mr endpoint cq av domain fabric]"
		}
		for _, handle := range early {
			if err := handle.Close(); err == nil || !strings.Contains(err.Error(), "must close first") {
				t.Errorf("closing %T early: %v", handle, err)
			}
		}
		n.close()
		n.close() // does nothing
		FreePages(n.memory)

		state := Ledger()
		var order []string
		for _, c := range state.Latest[len(state.Latest)-7:][:6] {
			order = append(order, c.Kind.String())
		}
		if fmt.Sprint(order) != want || state.Open != [kinds]int{} || state.OutOfOrder != len(early) || state.Empty() {
			t.Errorf("closed %v, leaving %s", order, state)
		}
		if _, err := n.domain.OpenAV(); err == nil {
			t.Error("a closed domain opened an AV")
		}
	})
}

func TestARefusedCloseLeavesTheObjectOpen(t *testing.T) {
	defer forgiveFaults()
	var e entry
	e.enter(KindCQ, "nic")
	if err := e.leave(func() error { return unix.EBUSY }); !errors.Is(err, unix.EBUSY) {
		t.Fatal(err)
	}
	if state := Ledger(); state.Refused != 1 || state.Open[KindCQ] != 1 {
		t.Fatal(state)
	}
	if err := e.leave(func() error { return nil }); err != nil {
		t.Fatal(err)
	}
}

func TestTheLedgerRemembersOnlyTheLatestCloses(t *testing.T) {
	for i := range latestCloses + 10 {
		var e entry
		e.enter(KindMR, fmt.Sprint(i))
		_ = e.leave(func() error { return nil })
	}
	if latest := Ledger().Latest; len(latest) != latestCloses || latest[0].NIC != "10" || latest[latestCloses-1].NIC != "265" {
		t.Fatal(latest)
	}
}

func TestPages(t *testing.T) {
	pages := must(AllocPages(100))(t)
	if len(pages) != 100 || uintptr(unsafe.Pointer(&pages[0]))%uintptr(os.Getpagesize()) != 0 {
		t.Errorf("%d bytes at %p", len(pages), pages)
	}
	FreePages(pages[:0])
	FreePages(pages)
	FreePages(nil)
	for _, size := range []int{0, -1, 1 << 60} {
		if _, err := AllocPages(size); err == nil {
			t.Errorf("allocated %d bytes", size)
		}
	}
	if state := Ledger(); !state.Empty() {
		t.Error(state)
	}
}

func TestMalformedNamesAreRefused(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		n := newNode(t, nic, Frames)
		good := n.ep.Name()
		for _, name := range [][]byte{
			nil, good[:len(good)-1], append(bytes.Clone(good), 1), make([]byte, len(good)), make([]byte, 4096), []byte("../\x1b[2Jx\x00"),
		} {
			if _, err := n.av.Insert(name); err == nil || strings.Contains(err.Error(), "\x1b") {
				t.Errorf("inserting %q: %q", name, err)
			}
		}
		if err := n.av.Remove(must(n.av.Insert(good))(t)); err != nil {
			t.Error(err)
		}
	})
}

func TestImpossibleRegistrationsSayWhy(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		n := newNode(t, nic, Frames)
		for want, m := range map[string]Memory{
			"past the end":   {Start: ^uintptr(0) - 8, Size: 4096},
			"no GPU support": {Start: n.address(0), Size: 4096, Iface: CUDA},
			"DMA-BUF needs":  {Start: n.address(0), Size: 4096, DMABuf: &DMABuf{}},
		} {
			if _, err := n.domain.Register(m, 8, n.ep); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "4096 bytes") {
				t.Errorf("got %v, want %q and the size", err, want)
			}
		}
	})
}
