package fabric

import (
	"encoding/binary"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file asks the kernel what libfabric does not tell about addresses and
// routes. It sends no packet. A sandbox may refuse to answer, and the choice
// then rests on names and kinds of address alone.

// hostAddress is one of this host's IP addresses.
type hostAddress struct {
	prefix netip.Prefix // the address, and the length of its subnet
	link   int          // the index of its interface, which aliases such as eth0:1 share
	flags  uint8        // IFA_F_*
}

// hostAddresses lists them in the kernel's order, which has each interface's primary address first.
func hostAddresses() []hostAddress {
	dump, _ := syscall.NetlinkRIB(unix.RTM_GETADDR, unix.AF_UNSPEC)
	messages, _ := syscall.ParseNetlinkMessage(dump)
	var addresses []hostAddress
	for _, m := range messages {
		var header unix.IfAddrmsg
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &header); err != nil || m.Header.Type != unix.RTM_NEWADDR {
			continue
		}
		// On a point-to-point link IFA_ADDRESS is the far end's. Elsewhere IPv6 has no IFA_LOCAL.
		ip, ok := netip.AddrFromSlice(attribute(m, unix.IFA_LOCAL))
		if !ok {
			ip, _ = netip.AddrFromSlice(attribute(m, unix.IFA_ADDRESS))
		}
		addresses = append(addresses, hostAddress{netip.PrefixFrom(ip, int(header.Prefixlen)), int(header.Index), header.Flags})
	}
	return addresses
}

// egress returns the index of the interface by which a packet would leave, or 0
// if there is no route. The source may be left invalid.
func egress(from, to netip.Addr) int {
	route := unix.RtMsg{Family: unix.AF_INET6, Dst_len: uint8(to.BitLen()), Src_len: uint8(from.BitLen())}
	if to.Is4() {
		route.Family = unix.AF_INET
	}
	body := appendAddress(appendAddress(appendStruct(nil, route), unix.RTA_DST, to), unix.RTA_SRC, from)
	header := unix.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + len(body)), Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST}

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }()
	// The kernel answers within the write. If that fails, so does the read.
	_, _ = unix.Write(fd, append(appendStruct(nil, header), body...))
	reply := make([]byte, 4096)
	n, _ := unix.Read(fd, reply)
	messages, _ := syscall.ParseNetlinkMessage(reply[:max(n, 0)])
	for _, m := range messages {
		if link := attribute(m, unix.RTA_OIF); len(link) == 4 {
			return int(binary.NativeEndian.Uint32(link))
		}
	}
	return 0
}

func appendStruct[T unix.NlMsghdr | unix.RtMsg | unix.RtAttr](b []byte, value T) []byte {
	b, _ = binary.Append(b, binary.NativeEndian, value) // fails only for a type of no fixed size
	return b
}

func appendAddress(b []byte, kind uint16, ip netip.Addr) []byte {
	if !ip.IsValid() {
		return b
	}
	return append(appendStruct(b, unix.RtAttr{Len: uint16(unix.SizeofRtAttr + ip.BitLen()/8), Type: kind}), ip.AsSlice()...)
}

func attribute(m syscall.NetlinkMessage, kind uint16) []byte {
	attributes, _ := syscall.ParseNetlinkRouteAttr(&m) // an error message has none
	for _, a := range attributes {
		if a.Attr.Type == kind {
			return a.Value
		}
	}
	return nil
}

// ipv4Setting returns the value of a sysctl such as arp_ignore that is in force on an interface.
func ipv4Setting(link, name string) (value int) {
	for _, scope := range []string{"all", link} {
		text, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + scope + "/" + name)
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		value = max(value, n)
	}
	return value
}
