package rings

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// layout numbers the format of a ring. Processes that differ in it have different identities.
const layout = 2

// Identity is equal for two processes only if they can reach each other's switchboards,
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

// checkUser refuses a peer of another user, since an abstract socket has no permissions to do so.
func checkUser(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err == nil && int(peer.Uid) != os.Geteuid() {
		err = fmt.Errorf("it belongs to user %d", peer.Uid)
	}
	return err
}

// A connection starts with a token, which carries the ring's file. Each later byte, either way, is a bell.
const tokenSize = 8

var oneByte = []byte{0}

func sendRing(socket, file int, token uint64) error {
	err := unix.Sendmsg(socket, binary.NativeEndian.AppendUint64(nil, token), unix.UnixRights(file), nil, unix.MSG_NOSIGNAL)
	if errors.Is(err, unix.ETOOMANYREFS) {
		return unix.EMFILE // files on their way count against the same limit
	}
	return err
}

// receiveRing returns unix.EAGAIN if the writer has yet to send it, and errGone if it never will.
func receiveRing(socket int) (r ring, token uint64, err error) {
	start, control := make([]byte, tokenSize), make([]byte, unix.CmsgSpace(4))
	got, length, flags, _, err := unix.Recvmsg(socket, start, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return r, 0, err
	}
	var files []int
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		files, _ = unix.ParseUnixRights(&messages[0]) // anything else has no files
	}
	for _, file := range files {
		defer unix.Close(file)
	}
	switch {
	case len(files) == 1 && got == tokenSize:
		r, err = mapRing(files[0])
		return r, binary.NativeEndian.Uint64(start), err
	case len(files) == 0 && flags&unix.MSG_CTRUNC != 0:
		return r, 0, unix.EMFILE // the kernel drops a file that it has no number for
	}
	return r, 0, errGone
}

// ringBell wakes the other end. It ignores errors: a full socket has a bell in it already, and a
// broken one has nobody to wake.
func ringBell(socket int) { _ = unix.Send(socket, oneByte, unix.MSG_NOSIGNAL) }

// clearBells reads the bells that have arrived, and tells whether the other end is still there.
func clearBells(socket int) (connected bool) {
	var bells [64]byte
	n, err := unix.Read(socket, bells[:])
	return n > 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
}
