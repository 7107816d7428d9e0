package progress

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// firstNap is how long the domain's thread sleeps unless a caller turns meanwhile.
	firstNap = 500 * time.Microsecond
	// Callers keep the alarm between half and all of longNap away.
	longNap = 1500 * time.Microsecond
)

// alarm wakes the domain's thread once callers have stopped turning. While they
// turn they keep postponing it, which costs far less than a thread that wakes
// to look and takes their core to do so.
type alarm struct {
	fd      int
	epoch   time.Time
	renewAt atomic.Int64 // since epoch
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make the domain's timer: %w", err)
	}
	return &alarm{fd: fd, epoch: time.Now()}, nil
}

// set also takes back an alarm that has rung.
func (a *alarm) set(delay time.Duration) {
	a.renewAt.Store(int64(time.Since(a.epoch) + delay/2))
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay))}
	// With a valid timer and time it neither fails nor blocks.
	_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(a.fd), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

func (a *alarm) postpone() {
	if int64(time.Since(a.epoch)) >= a.renewAt.Load() {
		a.set(longNap)
	}
}

func (a *alarm) close() { _ = unix.Close(a.fd) } // nothing was written to it
