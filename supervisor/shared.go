package supervisor

import (
	"errors"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/topology"
	"github.com/weft/weft/internal/transport/rings"
)

// SharedMemory is the index of the device that reaches the other processes of this
// host through rings. It has no NICs, is not among [Runtime.Devices], and joins the
// tree when it is first used.
const SharedMemory = -1

// sharedProtocol is the only one that rings speak, whatever the network does.
const sharedProtocol = config.ProtocolRDMA

func (d *Device) isSharedMemory() bool { return len(d.NICs) == 0 }

func (r *Runtime) sharedMemory() (*device, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shared != nil {
		return r.shared, nil
	}
	d, err := r.spawn(Device{Device: topology.Device{Name: rings.Provider}, NoDeviceMemory: errors.New("shared memory carries host memory only")})
	if err != nil {
		return nil, err
	}
	r.shared = d
	// Dashboards find a device's provider through its runtime label, so shared memory is served as
	// a runtime of its own.
	if r.servesMetrics {
		_, _ = r.serveMetrics(func() stats.Runtime { // the server is running, so this cannot fail
			s := r.snapshotOf([]*device{d}, false)
			s.Provider, s.Protocol = rings.Provider, sharedProtocol.String()
			return s
		})
	}
	return d, nil
}
