package topology

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
)

const (
	topologyVariable = "NCCL_TOPO_FILE"
	// ownFiles begins the path of every file that weft publishes. A child process inherits the
	// variable without the file, and the needless dot lets it tell such a path from a user's.
	ownFiles = "/proc/self/fd/./"
	// siteFile is what NCCL reads when the variable is unset.
	siteFile = "/var/run/nvidia-topologyd/virtualTopology.xml"
)

// published holds the path of each text. The files stay open until the process
// ends: NCCL reads them for every communicator, even after unloading the plugin.
var published = struct {
	sync.Mutex
	paths map[string]string
}{paths: make(map[string]string)}

// Publish points NCCL_TOPO_FILE at a corrected topology, if NCCL would
// otherwise misread the host. A topology of the user's or the site's is kept.
func (h *Host) Publish(devices []Device) error {
	current := config.Getenv(topologyVariable)
	ours := strings.HasPrefix(current, ownFiles)
	if !ours && (current != "" || !h.needsDescribing(devices) || exists(siteFile)) {
		return nil
	}
	text := h.describe(devices)

	published.Lock()
	defer published.Unlock()
	if published.paths[text] == "" {
		path, err := memoryFile(text)
		if err != nil {
			return fmt.Errorf("publish the topology for NCCL: %w; or set %s to a file of your own", err, topologyVariable)
		}
		published.paths[text] = path
	}
	config.Publish(topologyVariable, published.paths[text])
	return nil
}

// memoryFile needs no writable folder, and leaves nothing behind after a crash.
func memoryFile(text string) (path string, err error) {
	fd, err := unix.MemfdCreate("weft-topology", unix.MFD_CLOEXEC)
	if err != nil {
		return "", os.NewSyscallError("memfd_create", err)
	}
	// Writing by path proves that NCCL can open it: /proc may not be mounted.
	path = ownFiles + strconv.Itoa(fd)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return "", errors.Join(err, unix.Close(fd))
	}
	return path, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
