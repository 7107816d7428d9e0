package fabric

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// handlerOf returns the first word of the kernel's struct sigaction.
func handlerOf(t *testing.T, signal syscall.Signal) uint64 {
	t.Helper()
	var action [4]uint64
	if _, _, err := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0); err != 0 {
		t.Fatal(err)
	}
	return action[0]
}

func TestHandlersSurviveSHM(t *testing.T) {
	onOrdinaryLibfabric(t)
	newNode(t, must(Discover(Query{Provider: "shm"}))(t).NICs[0], Frames)
	goHandler := handlerOf(t, unix.SIGFPE) // which no provider wants
	for _, signal := range []syscall.Signal{unix.SIGTERM, unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGABRT} {
		if handlerOf(t, signal) != goHandler {
			t.Errorf("the handler of %v is no longer Go's", signal)
		}
	}
}

// libinfinipath would turn the signal into exit status 1.
func TestAGoProgramStillDiesOfItsSignal(t *testing.T) {
	if os.Getenv("WEFT_TEST_TERMINATE") != "" {
		_ = unix.Kill(os.Getpid(), unix.SIGTERM)
		time.Sleep(patience)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "WEFT_TEST_TERMINATE=1")
	exit, ok := errors.AsType[*exec.ExitError](child.Run())
	if !ok || exit.String() != "signal: terminated" {
		t.Fatalf("the child ended with %v", child.ProcessState)
	}
}
