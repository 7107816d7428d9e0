package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/weft/weft"
)

// The other end of a local benchmark is this program again, with a socket to its parent.
const (
	partnerFlag       = "partner"
	partnerDescriptor = 3
	partnerPatience   = 2 * time.Second // for it to end by itself
)

// selfCommand runs this program again. When ctx ends, it is asked to stop and then killed.
func selfCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, partnerPatience
	return cmd
}

func startPartner(ctx context.Context, rt *weft.Runtime, options []weft.ConnOption, flags ...string) (conn *weft.Conn, wait func(), err error) {
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(sockets[0]), "partner"), os.NewFile(uintptr(sockets[1]), "parent")
	defer ours.Close()

	running, stop := context.WithCancel(ctx)
	var complaint bytes.Buffer
	partner := selfCommand(running, append([]string{"bench", "--" + partnerFlag}, flags...)...)
	partner.ExtraFiles, partner.Stderr = []*os.File{theirs}, &complaint
	err = partner.Start()
	_ = theirs.Close()
	wait = func() {
		defer stop()
		defer time.AfterFunc(partnerPatience, stop).Stop()
		_ = partner.Wait() // whatever failed there has failed here too
	}
	if err == nil {
		conn, err = connectOver(ctx, rt, ours, options)
	}
	if err != nil {
		wait()
		return nil, nil, fmt.Errorf("start the other process: %w\n%s", err, &complaint)
	}
	return conn, wait, nil
}

func connectOver(ctx context.Context, rt *weft.Runtime, socket *os.File, options []weft.ConnOption) (*weft.Conn, error) {
	defer socket.Close()
	stream, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return rt.Connect(ctx, stream, options...)
}
