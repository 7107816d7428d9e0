// Package board is memory that the ranks of one group share on one host: mailboxes
// for short messages, and areas that they use as they please. Package collective
// calls it, and decides who uses which. Read board.go first, then mailbox.go.
//
// A board is an anonymous file, so it leaves nothing behind however its users
// end. No user ever holds a lock in it.
package board

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Layout says what a board holds. All its users give the same one.
type Layout struct {
	Mailboxes, MessageSize int
	Areas, AreaSize        int
}

// A Key lets other processes of the same user open a board. It holds the
// creator's process number, its descriptor, and the file's random name.
type Key [24]byte

func (k Key) name() string { return fmt.Sprintf("weft-board-%x", k[8:]) }

// A Board is one process's mapping. Its pages take memory once they are touched.
type Board struct {
	memory    []byte
	file      *os.File // the creator's, until it withdraws the key
	mailboxes []Mailbox
	areas     []byte
	areaSize  int
}

// Create makes a board, whose key works until Withdraw or Close.
func Create(l Layout) (*Board, Key, error) {
	var key Key
	_, _ = rand.Read(key[8:]) // it cannot fail
	fd, err := unix.MemfdCreate(key.name(), unix.MFD_CLOEXEC)
	if err != nil {
		return nil, Key{}, fmt.Errorf("create a board: %w", err)
	}
	binary.LittleEndian.PutUint32(key[0:], uint32(os.Getpid()))
	binary.LittleEndian.PutUint32(key[4:], uint32(fd))
	file := os.NewFile(uintptr(fd), key.name())
	var b *Board
	if err = file.Truncate(int64(l.size())); err == nil {
		b, err = mapFile(file, l)
	}
	if err != nil {
		_ = file.Close()
		return nil, Key{}, fmt.Errorf("create a board: %w", err)
	}
	b.file = file
	return b, key, nil
}

// Open maps another process's board. It fails if that process cannot be seen, as
// from another PID namespace.
func Open(key Key, l Layout) (*Board, error) {
	path := fmt.Sprintf("/proc/%d/fd/%d", binary.LittleEndian.Uint32(key[0:]), binary.LittleEndian.Uint32(key[4:]))
	// In another namespace the number is some other process's, whose files must be left alone.
	if target, _ := os.Readlink(path); target != "/memfd:"+key.name()+" (deleted)" {
		return nil, fmt.Errorf("%s is not the board", path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() != int64(l.size()) {
		return nil, fmt.Errorf("%s has another layout", path)
	}
	return mapFile(file, l)
}

func (l Layout) size() int { return l.Mailboxes*mailboxSize(l.MessageSize) + l.Areas*l.AreaSize }

func mapFile(file *os.File, l Layout) (*Board, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, l.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	b := &Board{memory: memory, mailboxes: make([]Mailbox, l.Mailboxes), areas: memory[:l.Areas*l.AreaSize], areaSize: l.AreaSize}
	for i, size := 0, mailboxSize(l.MessageSize); i < l.Mailboxes; i++ {
		b.mailboxes[i].memory = memory[len(b.areas)+i*size:][:size]
	}
	return b, nil
}

// Mailbox returns the ith mailbox.
func (b *Board) Mailbox(i int) *Mailbox { return &b.mailboxes[i] }

// Area returns the ith area. A message that is posted after a write to an area
// makes that write visible to whoever takes the message.
func (b *Board) Area(i int) []byte { return b.areas[i*b.areaSize:][:b.areaSize] }

// Withdraw ends the key's use, and frees the descriptor that it names.
func (b *Board) Withdraw() {
	if b.file != nil {
		_ = b.file.Close() // nothing was written through it
		b.file = nil
	}
}

// Close unmaps the board, which nothing in this process may touch any more.
func (b *Board) Close() {
	b.Withdraw()
	_ = unix.Munmap(b.memory) // fails only for memory that is not mapped
}
