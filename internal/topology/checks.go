package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// checkFastNICs refuses to run over TCP on a host that has something far
// better, unless that is what the user asked for.
func (h *Host) checkFastNICs(nics []*fabric.NIC, s config.Settings) error {
	if !nics[0].TCP() || choseTCP(s) {
		return nil
	}
	const refusal = "sysfs shows %d %s NIC(s), but libfabric opened only TCP, which is many times slower: " +
		"check that %s exists here (a container must be given it), that the driver is loaded, " +
		"and that `fi_info -p %s` lists the NIC; or set FI_PROVIDER=tcp to use TCP anyway"
	switch {
	case h.efa > 0:
		return fmt.Errorf(refusal, h.efa, "EFA", "/dev/infiniband/uverbs*", "efa")
	case h.cxi > 0:
		return fmt.Errorf(refusal+". Slingshot also needs a VNI from the scheduler (srun --network=single_node_vni on one node)",
			h.cxi, "Slingshot", "/dev/cxi*", "cxi")
	}
	return nil
}

// ExpectsGPUDirect reports whether this platform should move GPU memory directly.
func (h *Host) ExpectsGPUDirect() bool { return h.platform.gpuDirect }

// CheckGPUDirect takes the reason why GPU memory cannot be registered, or nil
// if it can. It fails if the platform should have GPUDirect, unless the user
// has waived that or asked for TCP, which never has it.
func (h *Host) CheckGPUDirect(missing error, s config.Settings) error {
	if missing == nil || !h.ExpectsGPUDirect() || !s.RequireGPUDirect || choseTCP(s) {
		return nil
	}
	return fmt.Errorf("%s should have GPUDirect, and would be far slower without it: %w; "+
		"check that libfabric was built with GPU support and that a container is given the GPUs and their driver; "+
		"or set OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1 to run without", h.product, missing)
}

func choseTCP(s config.Settings) bool { return namesProvider(s.Provider, "tcp", "net", "sockets") }

// namesProvider reports whether a value of FI_PROVIDER asks for one of names.
func namesProvider(setting string, names ...string) bool {
	if strings.HasPrefix(setting, "^") {
		return false
	}
	asked := strings.FieldsFunc(strings.ToLower(setting), func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
	return slices.ContainsFunc(asked, func(name string) bool { return slices.Contains(names, name) })
}
