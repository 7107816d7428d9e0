package shortage

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestShortagesAreNamedOnceWithTheirCure(t *testing.T) {
	for errno, cure := range map[unix.Errno]string{
		unix.EMFILE: "ulimit -n", unix.ENFILE: "fs.file-max", unix.ENOMEM: "ulimit -v", unix.ENOBUFS: "tcp_mem", unix.ENOSPC: "/dev/shm",
	} {
		err := Of(fmt.Errorf("listen: %w", Of(fmt.Errorf("open: %w", errno))))
		if !errors.Is(err, errno) || !strings.HasPrefix(err.Error(), "listen: open: ") || strings.Count(err.Error(), cure) != 1 {
			t.Errorf("%v became %v", errno, err)
		}
	}
}

func TestOtherErrorsAreNoShortage(t *testing.T) {
	for _, err := range []error{nil, unix.ECONNREFUSED, unix.ENETUNREACH, unix.ETIMEDOUT, unix.EAGAIN} {
		if Of(err) != nil || Explain(err) != err { //nolint:errorlint // it must be the very same
			t.Errorf("%v became %v and %v", err, Of(err), Explain(err))
		}
	}
}

func TestCountsTheDescriptorsThatAreLeft(t *testing.T) {
	var before unix.Rlimit
	lowest, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err := errors.Join(err, unix.Close(lowest), unix.Getrlimit(unix.RLIMIT_NOFILE, &before)); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(lowest) + 1, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	two, one, hidden := Descriptors(2), Descriptors(1), Explain(unix.EIO)
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	}
	limit := fmt.Sprintf("open files is %d;", lowest+1)
	if one != nil || !strings.Contains(fmt.Sprint(two), limit) || !errors.Is(hidden, unix.EIO) || !strings.Contains(hidden.Error(), limit) {
		t.Errorf("with one left: one: %v; two: %v; another error: %v", one, two, hidden)
	}
}
