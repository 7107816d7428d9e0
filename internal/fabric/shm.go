package fabric

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// An shm endpoint is a file, which libfabric names after the process ID. IDs
// repeat, across containers and after a kill, so weft draws the name at random.
// The owner keeps the file locked, which tells a live one from a leftover.
const (
	shmDirectory = "/dev/shm"
	shmGrace     = time.Minute // for a file's owner to lock it, and for a slow peer to find it
)

var shmName = regexp.MustCompile(`^weft-[0-9a-f]{20}\x00$`)

// ownSHMPrefix begins the name of every endpoint of this process.
var ownSHMPrefix = sync.OnceValue(func() string {
	var random [6]byte
	_, _ = rand.Read(random[:]) // never fails
	return "weft-" + hex.EncodeToString(random[:])
})

var shmNamesMade atomic.Uint32

func newSHMName() string { return fmt.Sprintf("%s%08x", ownSHMPrefix(), shmNamesMade.Add(1)) }

func shmPath(name string) string { return filepath.Join(shmDirectory, name) }

// lockFile opens a file with a lock that lasts until it is closed.
func lockFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// shmOwnerIsAlive reports whether an endpoint's file is there, and locked.
func shmOwnerIsAlive(name string) bool {
	file, err := lockFile(shmPath(name))
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// prepareSHM comes before the provider is asked for, since it hides itself when its folder is full.
func prepareSHM() error {
	if err := unix.Access(shmDirectory, unix.W_OK); err != nil {
		return fmt.Errorf("it cannot keep its queues in %s: %w; mount a tmpfs there", shmDirectory, err)
	}
	sweepSHM(shmDirectory, time.Now())
	return nil
}

// noRoomForSHM gives the usual reason for the provider to offer nothing.
func noRoomForSHM() error {
	var folder unix.Statfs_t
	_ = unix.Statfs(shmDirectory, &folder) // prepareSHM has seen that it is there
	return fmt.Errorf("it offers nothing, as when it lacks room for a queue for each core, and %s has %d MiB free; "+
		"enlarge it (docker run --shm-size), or start again in a minute, when the files of killed runs are removed",
		shmDirectory, folder.Bavail*uint64(folder.Bsize)>>20)
}

// sweepSHM removes what it can of the files that have no owner.
func sweepSHM(dir string, now time.Time) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if !shmName.MatchString(file.Name() + "\x00") {
			continue
		}
		if info, err := file.Info(); err != nil || now.Sub(info.ModTime()) < shmGrace {
			continue
		}
		if lock, err := lockFile(filepath.Join(dir, file.Name())); err == nil {
			_ = os.Remove(lock.Name())
			_ = lock.Close()
		}
	}
}
