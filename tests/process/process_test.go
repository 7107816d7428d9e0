package process

import (
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A hook that calls t.Fatal leaves by runtime.Goexit.
func TestAProcessEndsWithAHookThatFails(t *testing.T) {
	p := Start(t, exec.Command("sh", "-c", "echo ready; exec sleep 30"), Hooks{Line: func(string) { runtime.Goexit() }})
	if err := p.Wait(); err == nil || p.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		t.Errorf("got %v, want a process that was killed", err)
	}
}
