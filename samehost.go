package weft

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// memoryIdentity is equal for two processes only if shared memory works between
// them, and empty if that cannot be told. A host name is no guide: two pods on
// one host may each have their own /dev/shm, and their own process numbers, by
// which one process reads another's memory.
func memoryIdentity() string {
	const directory = "/dev/shm"
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || unix.Access(directory, unix.W_OK) != nil {
		return ""
	}
	identity := fmt.Sprint(strings.TrimSpace(string(boot)), " ", os.Geteuid())
	for _, path := range []string{directory, "/proc/self/ns/pid", "/proc/self/ns/user"} {
		var file unix.Stat_t
		if unix.Stat(path, &file) != nil {
			return ""
		}
		identity += fmt.Sprintf(" %d:%d", file.Dev, file.Ino)
	}
	return identity
}
