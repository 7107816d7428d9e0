package topology

import (
	"hash/fnv"
	"os"
	"strings"

	"github.com/weft/weft/internal/config"
)

// GUID tells the device's link from every other in the job, and is the same in
// all the processes of a host. NCCL takes devices with equal values to share one
// link's bandwidth, and where NVLink spans hosts it compares those of all of them.
func (d Device) GUID() uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(hostIdentity() + "\x00" + nameOf(d.NICs))) // never fails
	return sum.Sum64()
}

// hostIdentity differs between two processes when NCCL takes them to be on different hosts.
func hostIdentity() string {
	if id := config.Getenv("NCCL_HOSTID"); id != "" {
		return id
	}
	name, _ := os.Hostname() // either the name or the boot's ID is enough, so errors are ignored
	name, _, _ = strings.Cut(name, ".")
	return name + attribute("/proc/sys/kernel/random", "boot_id")
}
