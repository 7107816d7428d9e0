package rings

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// layout numbers the format of a ring. Processes that differ in it have different identities.
const layout = 1

// Identity is equal for two processes only if they can reach each other's ports,
// and empty if that cannot be told. A host name is no guide: two pods on one
// host each have a network namespace, and so abstract sockets, of their own.
func Identity() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	identity := fmt.Sprint(layout, " ", strings.TrimSpace(string(boot)), " ", os.Geteuid())
	for _, path := range []string{"/proc/self/ns/net", "/proc/self/ns/user"} {
		var file unix.Stat_t
		if unix.Stat(path, &file) != nil {
			return ""
		}
		identity += fmt.Sprintf(" %d:%d", file.Dev, file.Ino)
	}
	return identity
}

func newSocket() (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

func socketAddress(name string) unix.Sockaddr { return &unix.SockaddrUnix{Name: "@" + name} }

// checkUser makes up for the permissions that an abstract socket lacks.
func checkUser(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		err = fmt.Errorf("it belongs to user %d", peer.Uid)
	}
	return err
}

// A connection's first byte carries the ring's file. Each later one, either way, is a bell.
var oneByte = []byte{0}

func sendFile(socket, file int) error {
	return unix.Sendmsg(socket, oneByte, unix.UnixRights(file), nil, unix.MSG_NOSIGNAL)
}

// receiveRing returns unix.EAGAIN if the writer has yet to send it, and ErrGone if it never will.
func receiveRing(socket int) (ring, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, length, flags, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return ring{}, err
	}
	var files []int
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		files, _ = unix.ParseUnixRights(&messages[0]) // anything else has no files
	}
	for _, file := range files {
		defer unix.Close(file)
	}
	switch {
	case len(files) == 1:
		return mapRing(files[0])
	case len(files) == 0 && flags&unix.MSG_CTRUNC != 0:
		return ring{}, unix.EMFILE // the kernel drops a file that it has no number for
	}
	return ring{}, ErrGone
}

// ringBell cannot usefully fail: a full socket has a bell in it, and a broken one no listener.
func ringBell(socket int) { _ = unix.Send(socket, oneByte, unix.MSG_NOSIGNAL) }

// clearBells tells whether the other end is still there.
func clearBells(socket int) (connected bool) {
	var bells [64]byte
	n, err := unix.Read(socket, bells[:])
	return n > 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
}
