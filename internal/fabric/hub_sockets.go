package fabric

import (
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// closeSilentDiallers closes the sockets that a TCP listener has accepted, and
// whose dialler has yet to say who it is. libfabric keeps no list of them, and
// would leak them. Call it when the listener's connections have closed and its
// events will be read no more: any other socket at its address is then one of these.
func closeSilentDiallers(listener netip.AddrPort) {
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc they leak
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // every name there is a number
		if local, err := unix.Getsockname(fd); err != nil || addressOf(local) != listener {
			continue
		}
		protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
		listens, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		if err == nil && protocol == unix.IPPROTO_TCP && listens == 0 {
			_ = unix.Shutdown(fd, unix.SHUT_RDWR) // a forked child's copy would keep the dialler waiting
			_ = unix.Close(fd)
		}
	}
}

func addressOf(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	default:
		return netip.AddrPort{}
	}
}
