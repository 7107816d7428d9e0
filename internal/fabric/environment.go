package fabric

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/plain"
)

// getenv reads the environment that libfabric sees. Go's own is a copy from
// when the process began.
func getenv(name string) string {
	value, _ := lookupEnv(name)
	return value
}

func lookupEnv(name string) (value string, set bool) {
	cname := C.CString(name)
	defer C.free(unsafe.Pointer(cname))
	found := C.getenv(cname)
	return C.GoString(found), found != nil
}

// switchedOn reads a boolean variable as libfabric does.
func switchedOn(name string) bool {
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(getenv(name)))
}

// publishDefaults sets what libfabric accepts only through the environment.
func (q Query) publishDefaults(api version) {
	if typed, set := lookupEnv("FI_PROVIDER"); set && tidyFilter(typed) != typed {
		q.Publish("FI_PROVIDER", tidyFilter(typed))
	}
	for _, name := range ifaceVariables {
		if typed := getenv(name); plain.Value(typed) != typed {
			q.Publish(name, plain.Value(typed))
		}
	}
	var system unix.Utsname
	_ = unix.Uname(&system) // an unknown kernel counts as an old one
	for _, v := range defaults(q.Provider, api, unix.ByteSliceToString(system.Release[:]), driverLoaded) {
		if getenv(v.name) == "" {
			q.Publish(v.name, v.value)
		}
	}
}

// tidyFilter respells FI_PROVIDER so that libfabric reads it as it was meant.
// A stray space, or an empty value, would hide every provider.
func tidyFilter(typed string) string {
	list, exclude := strings.CutPrefix(plain.Value(typed), "^")
	list = strings.Join(plain.Names(list), ",")
	switch {
	case list == "":
		return "^none"
	case exclude:
		return "^" + list
	default:
		return list
	}
}

// defaults returns the variables that matter on this host. Everything in the
// process sees them, so there are as few as will do.
func defaults(setting string, api version, kernel string, loaded func(driver string) bool) []variable {
	var wanted []variable
	want := func(when bool, name, value string) {
		if when {
			wanted = append(wanted, variable{name, value})
		}
	}
	if !copiesPinnedPagesOnFork(kernel) {
		want(loaded("ib_uverbs"), "RDMAV_FORK_SAFE", "1")
		want(loaded("efa"), "FI_EFA_FORK_SAFE", "1")
		want(loaded("cxi_user"), "CXI_FORK_SAFE", "1")
		want(loaded("cxi_user"), "CXI_FORK_SAFE_HP", "1")
	}
	want(api < v1_18 && loaded("efa"), "FI_EFA_USE_DEVICE_RDMA", "1")
	want(api < v1_19 && loaded("efa"), "FI_EFA_ENABLE_SHM_TRANSFER", "0")
	want(api < v2_0 && loaded("cxi_user"), "FI_CXI_DISABLE_NON_INJECT_MSG_IDC", "1") // see copiesNoGPUMemory

	// The efa fabric streams a long message unless its receiver can read it. Older releases
	// crash after a stream has failed or its endpoint has closed, so none may begin.
	allowed := candidates(setting)
	efa := slices.ContainsFunc(allowed, func(p provider) bool { return p.name == "efa" })
	want(efa && api >= v1_18 && api < v2_5, efaReadVariable, strconv.Itoa(efaOnePacket+1))

	// By default a tcp domain fills 17 MB with room for unexpected messages. weft sends none.
	tcp := slices.ContainsFunc(allowed, func(p provider) bool { return p.name == "tcp" })
	want(tcp && api >= v1_22, "FI_TCP_MAX_RX_SIZE", "1024")
	// A receiver that copies straight from its sender's memory cannot be fenced off.
	shm := slices.ContainsFunc(allowed, func(p provider) bool { return p.name == "shm" })
	want(shm && strings.Contains(strings.ToLower(setting), "shm"), "FI_SHM_DISABLE_CMA", "1")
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
