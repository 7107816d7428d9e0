package board

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var layout = Layout{Mailboxes: 2, MessageSize: 100, Areas: 2, AreaSize: 4096}

func newPair(t *testing.T) (creator, opener *Board, key Key) {
	creator, key, err := Create(layout)
	if err == nil {
		opener, err = Open(key, layout)
	}
	if err != nil {
		t.Fatal(err)
	}
	return creator, opener, key
}

// Pauses of every length catch the taker spinning, napping and parked.
func TestNoMessageOrWakeUpIsLost(t *testing.T) {
	a, b, _ := newPair(t)
	defer a.Close()
	defer b.Close()
	bells, done := [2]chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1)}, make(chan int)
	play := func(own *Board, side int) {
		parks := 0
		for n := range uint32(300) {
			if side == 0 && n%10 == 0 {
				time.Sleep(time.Duration(n) * napTime / 200)
			}
			if own.Mailbox(1 - side).Post(binary.LittleEndian.AppendUint32(nil, n)) {
				bells[1-side] <- struct{}{}
			}
			if !own.Mailbox(side).Await(n%20 < 10) {
				<-bells[side]
				parks++
			}
			if got := own.Mailbox(side).Take(); len(got) != 4 || binary.LittleEndian.Uint32(got) != n {
				t.Errorf("message %d is %v", n, got)
			}
		}
		done <- parks
	}
	go play(a, 0)
	go play(b, 1)
	if parks := <-done + <-done; parks == 0 || len(bells[0])+len(bells[1]) > 0 {
		t.Errorf("there were %d parks, and %d bells too many", parks, len(bells[0])+len(bells[1]))
	}
}

func TestOnlyALiveKeyOpensAndNothingIsLeft(t *testing.T) {
	a, b, key := newPair(t)
	if a.Area(1)[5] = 7; b.Area(1)[5] != 7 || b.Area(0)[5] != 0 {
		t.Error("the areas are not shared")
	}
	other := key
	other[20]++
	_, wrongName := Open(other, layout)
	_, wrongLayout := Open(key, Layout{Areas: 1, AreaSize: 1 << 20})
	a.Withdraw()
	if _, withdrawn := Open(key, layout); wrongName == nil || wrongLayout == nil || withdrawn == nil {
		t.Errorf("got %v, %v and %v", wrongName, wrongLayout, withdrawn)
	}
	a.Close()
	b.Close()
	if maps, err := os.ReadFile("/proc/self/maps"); err != nil || strings.Contains(string(maps), key.name()) {
		t.Errorf("the board is still mapped: %v", err)
	}
}
