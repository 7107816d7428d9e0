package supervisor

import (
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/topology"
)

// checkAddresses gives each TCP rail its own NIC, and warns of what the host's network does not allow.
func (m *machine) checkAddresses(devices []topology.Device) {
	rails := make([][]*fabric.NIC, len(devices))
	for i, device := range devices {
		rails[i] = device.NICs
		if caveat := device.NICs[0].Caveat; caveat != "" {
			m.log.Warn(caveat)
		}
	}
	for _, warning := range fabric.SeparateRails(rails) {
		m.log.Warn(warning)
	}
}
