package fabric

import (
	"crypto/rand"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An shm endpoint is a file, which libfabric names after the process ID. IDs
// repeat, across containers and after a kill, so weft draws the name at random.
// The owner keeps the file locked, which tells a live one from a leftover.
const (
	shmDirectory = "/dev/shm"
	shmGrace     = time.Minute // for a file's owner to lock it
)

var shmName = regexp.MustCompile(`^weft-[0-9a-f]{16}\x00$`)

// newSHMName returns a name that ends in NUL.
func newSHMName() []byte {
	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	return append(hex.AppendEncode([]byte("weft-"), random[:]), 0)
}

// lockFile takes a lock that lasts until the returned descriptor is closed.
func lockFile(path string) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

var sweepOnce = sync.OnceFunc(func() { sweepSHM(shmDirectory, time.Now()) })

// sweepSHM removes what it can of the files that killed processes left behind.
func sweepSHM(dir string, now time.Time) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if !shmName.MatchString(file.Name() + "\x00") {
			continue
		}
		if info, err := file.Info(); err != nil || now.Sub(info.ModTime()) < shmGrace {
			continue
		}
		path := filepath.Join(dir, file.Name())
		if fd, err := lockFile(path); err == nil {
			_ = os.Remove(path)
			_ = unix.Close(fd)
		}
	}
}
