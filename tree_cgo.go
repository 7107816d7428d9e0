//go:build cgo

package weft

import (
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/supervisor"
)

// This stops compiling if the two packages number shared memory differently.
var _ [-sharedMemory]byte = [-supervisor.SharedMemory]byte{}

func startTree(o options) (tree, []Device, error) {
	disableProviderCache()
	started, err := supervisor.Start(supervisor.Options{Settings: o.settings, Log: o.log})
	if err != nil {
		return nil, nil, err
	}
	return started, describe(started.Devices()), nil
}

// disableProviderCache keeps libfabric from remembering registrations. It learns
// of freed pages by hooking libc, which Go's collector bypasses, so a transfer
// could go to pages that a slice no longer has.
func disableProviderCache() {
	if config.Getenv("FI_MR_CACHE_MONITOR") == "" && config.Getenv("FI_MR_CACHE_MAX_COUNT") == "" {
		config.Publish("FI_MR_CACHE_MAX_COUNT", "0")
	}
}

func describe(found []supervisor.Device) (devices []Device) {
	for index, d := range found {
		device := Device{Index: index, Name: d.Name, Provider: d.NICs[0].Provider, PCIPath: d.PCIPath, Speed: d.Speed}
		for _, nic := range d.NICs {
			device.Rails = append(device.Rails, nic.Name)
		}
		devices = append(devices, device)
	}
	return devices
}
