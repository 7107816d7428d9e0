package fabric

// #include <stdlib.h>
// #include "pin.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Linux routes by destination. Of several NICs on one subnet it therefore sends
// everything by the first, whatever address a socket has. Binding a socket to
// its interface, which this file calls pinning, overrides that.
//
// Pinning has risks. A pinned socket ignores what arrives on other interfaces, and by default Linux
// answers ARP for an address on all of them, so a peer may send to the wrong one. Nor can the
// socket reach past a gateway that only the first NIC has. A device survives the loss of a rail but
// not of them all, so a NIC is pinned only if its device has another rail that needs no pin.

// pin is a NIC's entry in the list that pin.c reads, or nil.
type pin = *C.struct_weft_pin

// pinning lets one thread at a time add to that list.
var pinning sync.Mutex

// SeparateRails makes each TCP rail of these devices use its own NIC, until its
// Discovery is closed. It returns a warning for each that may not.
func SeparateRails(devices [][]*NIC) (warnings []string) {
	detours := make(map[*NIC]string)
	var detoured []*NIC
	for _, nic := range slices.Concat(devices...) {
		if via := nic.detour(); via != "" && detours[nic] == "" {
			detours[nic], detoured = via, append(detoured, nic)
		}
	}
	for _, nic := range detoured {
		via := detours[nic]
		indispensable := slices.ContainsFunc(devices, func(rails []*NIC) bool {
			return slices.Contains(rails, nic) && !slices.ContainsFunc(rails, func(rail *NIC) bool { return detours[rail] == "" })
		})
		err := fmt.Errorf("make them one device with WEFT_RAILS=%s,%s", via, nic.Name)
		if !indispensable {
			err = nic.pinToLink()
		}
		switch {
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("%s shares a subnet with %s, which carries the traffic of both: %v, or route by source address", nic.Name, via, err))
		case nic.subnet.Addr().Is4() && min(ipv4Setting(via, "arp_ignore"), ipv4Setting(linkOf(nic.Name), "arp_ignore")) == 0:
			warnings = append(warnings, fmt.Sprintf("%s shares a subnet with %s, and either answers ARP for both, so what arrives may take the wrong cable: "+
				"set the sysctls net.ipv4.conf.all.arp_ignore=1 and arp_announce=2", nic.Name, via))
		}
	}
	return warnings
}

// detour names the other interface by which the NIC's traffic to its own subnet leaves, if there is one.
func (n *NIC) detour() string {
	own := n.subnet.Addr()
	if !n.TCP() || !own.IsGlobalUnicast() {
		return ""
	}
	addresses := hostAddresses()
	isLocal := func(ip netip.Addr) bool {
		return slices.ContainsFunc(addresses, func(a hostAddress) bool { return a.prefix.Addr() == ip })
	}
	neighbour := n.subnet.Masked().Addr().Next()
	for isLocal(neighbour) {
		neighbour = neighbour.Next()
	}
	if !n.subnet.Contains(neighbour) {
		return ""
	}
	via, err := net.InterfaceByIndex(egress(own, neighbour))
	if err != nil || via.Name == linkOf(n.Name) {
		return ""
	}
	return via.Name
}

// pinToLink pins the NIC, or says what the operator must do first.
func (n *NIC) pinToLink() error {
	link := linkOf(n.Name)
	if n.subnet.Addr().Is4() && (ipv4Setting(link, "rp_filter") == 1 || ipv4Setting(link, "arp_filter") == 1) {
		return fmt.Errorf("set the sysctls rp_filter=2, arp_filter=0 and arp_ignore=1 under net.ipv4.conf.all and .%s", link)
	}
	if !mayBindToDevice(link) {
		return errors.New("run on Linux 5.7 or later, or with CAP_NET_RAW")
	}
	address, name := n.subnet.Addr().As16(), C.CString(link)
	defer C.free(unsafe.Pointer(name))
	pinning.Lock()
	defer pinning.Unlock()
	if n.pin = C.weft_pin((*C.uchar)(&address[0]), name); n.pin == nil {
		return errors.New("free some memory")
	}
	return nil
}

func mayBindToDevice(link string) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.BindToDevice(fd, link) == nil
}

func (n *NIC) unpin() {
	if n.pin != nil {
		C.weft_unpin(n.pin)
		n.pin = nil
	}
}
