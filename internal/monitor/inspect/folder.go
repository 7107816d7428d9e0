// Package inspect lets `weft inspect` see into running processes. The supervisor calls server.go,
// which is the file to read first, and the command calls client.go.
//
// Each runtime serves a Unix socket in a folder that only its user can enter.
// While it lives it locks one byte of that folder, at an offset that its
// socket's name gives. The kernel drops the lock however the process ends, so a
// socket without its lock is stale. Process numbers could not tell: containers
// that share the folder repeat them.
package inspect

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const folderPrefix = "weft-"

// A folder holds one user's sockets.
type folder struct{ *os.File }

func ownFolderIn(parent string) string {
	return filepath.Join(parent, folderPrefix+strconv.Itoa(os.Geteuid()))
}

// openOwnFolder refuses a folder that somebody else could have prepared.
func openOwnFolder(path string) (folder, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return folder{}, err
	}
	var info unix.Stat_t
	if err = unix.Fstat(int(file.Fd()), &info); err == nil && (int(info.Uid) != os.Geteuid() || info.Mode&0o077 != 0) {
		err = fmt.Errorf("%s is not this user's alone", path)
	}
	if err != nil {
		return folder{}, errors.Join(err, file.Close())
	}
	return folder{file}, nil
}

// shortPath reaches a socket even where its path is too long for an address.
func (f folder) shortPath(name string) string {
	if path := filepath.Join(f.Name(), name); len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return path
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), name)
}

func lockOf(name string, kind int16) *unix.Flock_t {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name)) // cannot fail
	return &unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}
}

// claim marks a name as alive until the folder is closed.
func (f folder) claim(name string) error {
	return os.NewSyscallError("lock", unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, lockOf(name, unix.F_RDLCK)))
}

// sweep removes the sockets of processes that were killed. The kernel does not
// show a folder its own lock, so it is told which name to keep.
func (f folder) sweep(keep string) {
	names, _ := f.Readdirnames(0) // what cannot be swept does no harm
	for _, name := range names {
		if _, ours := parseSocketName(name); !ours || name == keep {
			continue
		}
		lock := lockOf(name, unix.F_WRLCK)
		if unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type == unix.F_UNLCK {
			_ = unix.Unlinkat(int(f.Fd()), name, 0)
		}
	}
}

// A socketName identifies a process even when it cannot answer.
type socketName struct {
	pid, rank int // the rank is -1 if no launcher gave one
	instance  uint64
	serial    uint64 // of the runtime within the process
}

const nameFormat = "pid%d_rank%d_%016x_%d.sock"

func (n socketName) String() string {
	return fmt.Sprintf(nameFormat, n.pid, n.rank, n.instance, n.serial)
}

func parseSocketName(text string) (n socketName, ok bool) {
	_, err := fmt.Sscanf(text, nameFormat, &n.pid, &n.rank, &n.instance, &n.serial)
	return n, err == nil && n.String() == text
}
