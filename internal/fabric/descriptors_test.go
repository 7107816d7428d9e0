package fabric

import (
	"errors"
	"syscall"
	"testing"
)

func TestAShortageIsBlamedOnlyForTheOpenThatMetIt(t *testing.T) {
	onOrdinaryLibfabric(t)
	found := must(Discover(Query{Provider: "tcp,net"}))(t)
	t.Cleanup(found.Close)
	nic := found.NICs[0]
	domain := owned(owned(nic.Open())(t).OpenDomain())(t)
	av, cq := owned(domain.OpenAV())(t), owned(domain.OpenCQ(8))(t)

	var limit syscall.Rlimit
	must(0, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))(t)
	must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))(t)
	_, err := domain.OpenEndpoint(av, cq, EndpointOptions{Ops: 8})
	must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))(t)
	if !errors.Is(err, syscall.EMFILE) {
		t.Fatalf("without descriptors, an open returned %v", err)
	}
	for _, later := range []error{nic.failed("register", syscall.EINVAL), nic.opening().failed("open", syscall.EINVAL)} {
		if errors.Is(later, syscall.EMFILE) {
			t.Errorf("a shortage that is over is blamed: %v", later)
		}
	}
}
