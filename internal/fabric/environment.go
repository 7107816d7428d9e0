package fabric

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// getenv reads the environment that libfabric sees. Go's own is a copy from
// when the process began.
func getenv(name string) string {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	return C.GoString(C.getenv(cname))
}

// switchedOn reads a boolean variable as libfabric does.
func switchedOn(name string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(getenv(name)))
}

// publishDefaults sets what libfabric accepts only through the environment.
func publishDefaults(publish func(name, value string), api version) {
	var system unix.Utsname
	_ = unix.Uname(&system) // an unknown kernel counts as an old one
	for _, v := range defaults(unix.ByteSliceToString(system.Release[:]), api, driverLoaded) {
		if getenv(v.name) == "" {
			publish(v.name, v.value)
		}
	}
}

func defaults(kernel string, api version, loaded func(driver string) bool) []variable {
	var wanted []variable
	want := func(when bool, driver, name, value string) {
		if when && loaded(driver) {
			wanted = append(wanted, variable{name, value})
		}
	}
	forkIsUnsafe := !copiesPinnedPagesOnFork(kernel)
	want(forkIsUnsafe, "ib_uverbs", "RDMAV_FORK_SAFE", "1")
	want(forkIsUnsafe, "efa", "FI_EFA_FORK_SAFE", "1")
	want(forkIsUnsafe, "cxi_user", "CXI_FORK_SAFE", "1")
	want(forkIsUnsafe, "cxi_user", "CXI_FORK_SAFE_HP", "1")
	want(api < v1_18, "efa", "FI_EFA_USE_DEVICE_RDMA", "1")
	want(api < v1_19, "efa", "FI_EFA_ENABLE_SHM_TRANSFER", "0")
	return wanted
}

// copiesPinnedPagesOnFork reports whether the kernel is 5.13 or newer. On an
// older one, a fork can leave the NIC with the child's copy of a page.
func copiesPinnedPagesOnFork(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 5 || major == 5 && minor >= 13
}

func driverLoaded(driver string) bool {
	_, err := os.Stat("/sys/module/" + driver)
	return err == nil
}
