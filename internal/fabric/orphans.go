package fabric

import (
	"bytes"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// libfabric's TCP providers keep no list of the sockets that they have accepted
// and whose dialler has yet to say who it is. Closing the endpoint orphans such
// a socket: it leaks, and under tcp and net it stays in the domain's epoll set,
// pointing at freed memory. That epoll set is also where to find it.

// acceptedSocket is a socket that came from an endpoint's listener.
type acceptedSocket struct {
	fd    int
	inode uint64 // tells it from whatever has the number later
	epoll int
}

// acceptedSockets lists the endpoint's inbound sockets. They are certainly its
// own: they are under its CQ's descriptor and on the port that it listens on.
func (e *Endpoint) acceptedSockets() []acceptedSocket {
	listener, ok := socketAddress(e.name)
	if !ok || !e.nic.TCP() || e.cq.fd < 0 {
		return nil
	}
	return append(socketsOnPort(e.cq.fd, int(listener.Port())), abandonedSockets(listener)...)
}

// abandonedSockets finds those that have left the epoll set too. Before 2.2 that
// happens when a dialler hangs up without a word while errno holds an old EAGAIN.
func abandonedSockets(listener netip.AddrPort) []acceptedSocket {
	var found []acceptedSocket
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // every name there is a number
		local, err := unix.Getsockname(fd)
		if err != nil || portOf(local) != int(listener.Port()) || ipOf(local) != listener.Addr() {
			continue
		}
		hungUp := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
		_, _ = unix.Poll(hungUp, 0) // a failure sets no event
		if inode, ok := socketInode(fd); ok && hungUp[0].Revents&unix.POLLRDHUP != 0 {
			found = append(found, acceptedSocket{fd, inode, -1})
		}
	}
	return found
}

// socketsOnPort searches an epoll set, and the sets within it. The kernel allows no cycles.
func socketsOnPort(epoll, port int) []acceptedSocket {
	var found []acceptedSocket
	for _, fd := range epollMembers(epoll) {
		local, err := unix.Getsockname(fd)
		if err != nil {
			found = append(found, socketsOnPort(fd, port)...)
		} else if inode, ok := socketInode(fd); ok && portOf(local) == port {
			found = append(found, acceptedSocket{fd, inode, epoll})
		}
	}
	return found
}

// epollMembers returns nothing for any other kind of descriptor, or without /proc.
func epollMembers(epoll int) []int {
	text, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(epoll))
	var members []int
	for line := range bytes.Lines(text) {
		if fields := bytes.Fields(line); len(fields) > 1 && string(fields[0]) == "tfd:" {
			if fd, err := strconv.Atoi(string(fields[1])); err == nil {
				members = append(members, fd)
			}
		}
	}
	return members
}

func portOf(address unix.Sockaddr) int {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return a.Port
	case *unix.SockaddrInet6:
		return a.Port
	default:
		return -1
	}
}

func ipOf(address unix.Sockaddr) netip.Addr {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(a.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(a.Addr)
	default:
		return netip.Addr{}
	}
}

func socketInode(fd int) (uint64, bool) {
	var stat unix.Stat_t
	err := unix.Fstat(fd, &stat)
	return stat.Ino, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK
}

// closeIfOrphaned closes the socket if it has outlived its endpoint.
func (s acceptedSocket) closeIfOrphaned() {
	if inode, ok := socketInode(s.fd); !ok || inode != s.inode {
		return
	}
	// A forked child's copy would keep it in the set, and the dialler waiting.
	_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_DEL, s.fd, nil)
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
	_ = unix.Close(s.fd)
}
