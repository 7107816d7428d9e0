package topology

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// An rdmaNIC is the folder of an InfiniBand, RoCE or iWARP NIC in /sys/class/infiniband.
// libfabric passes over one that it cannot use, and gives no reason.
type rdmaNIC string

// surroundings is what, beside sysfs, decides whether a process can use an RDMA NIC.
type surroundings struct {
	deviceFiles  string // /dev/infiniband
	hasAddress   func(link string) bool
	lockedMemory uint64 // bytes
}

func presentSurroundings() surroundings {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for an unknown resource
	return surroundings{"/dev/infiniband", hasAddress, limit.Cur}
}

// ExplainMissingRDMA adds, to a failure to find a provider or the named rails, why each
// RDMA NIC that the settings ask for is not among those that were found, and the cure.
func (h *Host) ExplainMissingRDMA(failure error, found []*fabric.NIC, s config.Settings) error {
	return h.explainMissingRDMA(failure, found, s, presentSurroundings())
}

func (h *Host) explainMissingRDMA(failure error, found []*fabric.NIC, s config.Settings, around surroundings) error {
	for _, nic := range h.rdmaNICsBeside(found) {
		named := slices.ContainsFunc(slices.Concat(s.Rails...), func(name string) bool { return strings.EqualFold(name, nic.name()) })
		if allowsVerbs(s) && (named || found == nil) {
			failure = fmt.Errorf("%w. RDMA NIC %s cannot be used: %s", failure, nic.name(), nic.obstacle(around))
		}
	}
	return failure
}

func allowsVerbs(s config.Settings) bool {
	list, excludes := strings.CutPrefix(s.Provider, "^")
	return list == "" || excludes != namesProvider(list, "verbs")
}

// rdmaNICsBeside lists the host's RDMA NICs, but for the given ones and EFA's.
func (h *Host) rdmaNICsBeside(nics []*fabric.NIC) (others []rdmaNIC) {
	folders, _ := filepath.Glob(filepath.Join(h.sysfs, "class/infiniband/*")) // the pattern is well formed
	for _, folder := range folders {
		if nic := rdmaNIC(folder); !isEFA(folder+"/device") && findNIC(nics, nic.name()) == nil {
			others = append(others, nic)
		}
	}
	return others
}

// ReportUnusedRDMA says why each RDMA NIC that is not among the given ones cannot be used, and
// the cure. It is silent if the user has chosen another provider, the NICs, or loopback.
// Unlike an unused EFA NIC this does not stop the job, since many hosts use such a NIC only for Ethernet.
func (h *Host) ReportUnusedRDMA(nics []*fabric.NIC, s config.Settings, log *slog.Logger) {
	h.reportUnusedRDMA(nics, s, presentSurroundings(), log)
}

func (h *Host) reportUnusedRDMA(nics []*fabric.NIC, s config.Settings, around surroundings, log *slog.Logger) {
	overTCP := nics[0].TCP()
	chosen := !allowsVerbs(s) || s.Rails != nil || overTCP && cmp.Or(s.TCPInterface, s.NetInterface) == "lo"
	if chosen || !overTCP && nics[0].Provider != "verbs" {
		return
	}
	consequence := "is left out"
	if overTCP {
		consequence = "cannot be used, so weft runs over TCP, which is many times slower (FI_PROVIDER=tcp accepts that)"
	}
	if overTCP && exists(around.deviceFiles) && !exists(filepath.Join(h.sysfs, "class")) {
		log.Warn("an RDMA NIC " + consequence + ": /sys is not mounted; give the container the host's")
	}
	for _, nic := range h.rdmaNICsBeside(nics) {
		text := fmt.Sprintf("RDMA NIC %s %s: %s", nic.name(), consequence, nic.obstacle(around))
		// Beside NICs that work, one without a link is usually a port that was never cabled.
		if overTCP || nic.isUp() {
			log.Warn(text)
		} else {
			log.Info(text)
		}
	}
}

// obstacle returns the first thing that keeps libfabric from the NIC, and its cure.
func (n rdmaNIC) obstacle(around surroundings) string {
	links := n.links()
	switch {
	case n.hasState("INIT") && !n.isUp():
		return "its port has a link, but no subnet manager has set it up; start one, such as opensm"
	case !n.isUp():
		return "its port is down; check the cable and the switch, and bring its interface up"
	case !n.opens(around.deviceFiles):
		return "this process cannot open its file in " + around.deviceFiles + "; load ib_uverbs, and give a container that folder"
	case len(links) == 0:
		return "it has no network interface here, by whose address libfabric connects; load ib_ipoib, and give a container the host's network"
	case !slices.ContainsFunc(links, around.hasAddress):
		return fmt.Sprintf("its interface %s has no IP address, by which libfabric connects; give it one", links[0])
	case around.lockedMemory < fabric.LeastLockedMemory:
		return fmt.Sprintf("the locked-memory limit is %d bytes, and its queues and buffers alone need %d MiB; raise it with ulimit -l unlimited",
			around.lockedMemory, fabric.LeastLockedMemory>>20)
	}
	return "libfabric does not offer it; see that `fi_info -p verbs` lists it, which takes a libfabric with verbs and the NIC's driver from rdma-core"
}

func (n rdmaNIC) name() string { return filepath.Base(string(n)) }

func (n rdmaNIC) glob(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(string(n), pattern)) // every pattern is well formed
	return paths
}

func (n rdmaNIC) isUp() bool { return n.hasState("ACTIVE") }

// hasState reports whether any port is in a state. Its file reads "4: ACTIVE".
func (n rdmaNIC) hasState(state string) bool {
	return slices.ContainsFunc(n.glob("ports/*"), func(port string) bool { return strings.Contains(attribute(port, "state"), state) })
}

// opens reports whether the process may open the NIC's device file. A software NIC
// has no folder that names its file, so any will do.
func (n rdmaNIC) opens(deviceFiles string) bool {
	files := n.glob("device/infiniband_verbs/*")
	if len(files) == 0 {
		files, _ = filepath.Glob(deviceFiles + "/uverbs*")
	}
	return slices.ContainsFunc(files, func(file string) bool {
		opened, err := os.OpenFile(filepath.Join(deviceFiles, filepath.Base(file)), os.O_RDWR, 0)
		return err == nil && opened.Close() == nil
	})
}

// links lists the NIC's network interfaces: those of its PCI function, and the VLANs and bonds that RoCE runs over.
func (n rdmaNIC) links() (names []string) {
	for _, path := range n.glob("device/net/*") {
		names = append(names, filepath.Base(path))
	}
	for _, entry := range n.glob("ports/*/gid_attrs/ndevs/*") {
		if name := attribute(filepath.Split(entry)); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func hasAddress(link string) bool {
	found, err := net.InterfaceByName(link)
	if err != nil {
		return false
	}
	addresses, _ := found.Addrs() // none, on an error
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.IP.IsGlobalUnicast()
	})
}
