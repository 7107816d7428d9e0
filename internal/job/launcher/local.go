package launcher

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// FreeAddress finds a rendezvous for ranks on this host. It does not ask the kernel for a port,
// because the kernel might hand the same one to a rank's other sockets before rank 0 has claimed
// it.
func FreeAddress() (address string, err error) {
	for range 100 {
		address = net.JoinHostPort(loopback, strconv.Itoa(firstPort+rand.IntN(ports)))
		var l net.Listener
		if l, err = net.Listen("tcp", address); err == nil {
			return address, l.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// Environment returns the variables from which Detect reads p.
func (p Place) Environment() []string {
	return []string{
		RankVariable + "=" + strconv.Itoa(p.Rank),
		SizeVariable + "=" + strconv.Itoa(p.Size),
		JobVariable + "=" + p.Job,
		RendezvousVariable + "=" + p.Rendezvous,
	}
}
