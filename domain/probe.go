package domain

import (
	"errors"
	"fmt"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/internal/transport/ofi"
)

// Abilities is what trying a NIC has shown.
type Abilities struct {
	// NoDeviceMemory and NoDMABuf say why GPU memory cannot be registered by
	// address, and as a DMA-BUF. They are nil if it can.
	NoDeviceMemory, NoDMABuf error
	Ordered128               bool // each aligned 128 bytes land whole
}

// Probe opens a data endpoint on a NIC, tries out what its traits claim, and closes it again.
// It posts nothing. Where there is no GPU, driver is nil and noDriver says why. An error means
// that the NIC cannot be used at all.
func Probe(nic *fabric.NIC, settings config.Settings, driver *gpu.Driver, noDriver error) (Abilities, error) {
	lack := noDriver
	switch {
	case lack != nil:
	case !nic.Traits.DeviceMemory:
		lack = fmt.Errorf("libfabric's %s provider offers no FI_HMEM for %s", nic.Provider, driver.Iface())
	case !nic.Traits.Read && settings.GPUFlush:
		lack = fmt.Errorf("libfabric's %s provider has no reads to flush GPU memory with", nic.Provider)
	default:
		var found Abilities
		if found, lack = try(nic, settings, driver); lack == nil {
			return found, nil
		}
	}
	found := Abilities{}
	var err error
	// Sockets and shared memory promise no order, and have nothing else to show.
	if !nic.TCP() && nic.Provider != "shm" {
		found, err = try(nic, settings, nil)
	}
	found.NoDeviceMemory, found.NoDMABuf = lack, lack
	return found, err
}

func try(nic *fabric.NIC, settings config.Settings, driver *gpu.Driver) (found Abilities, err error) {
	var undo actors.Undo
	defer func() { err = errors.Join(err, undo.Unwind()) }()
	d := &Domain{}
	d.config.NICs = []*fabric.NIC{nic}
	d.registry = newRegistry(d.config)
	undo.Push(d.undo.Unwind)
	if err := d.open(); err != nil {
		return found, err
	}
	lease, err := d.Lend(0, ofi.Pieces, 1)
	if err != nil {
		return found, err
	}
	undo.Push(func() error { return d.TakeBack(lease) })
	var ep *fabric.Endpoint
	if nic.Traits.Dials {
		err = tryHub(lease, driver != nil, &undo)
	} else if ep, err = tryEndpoint(lease, settings, driver != nil, &undo); err == nil {
		found.Ordered128 = ep.Ordered128()
	}
	if err != nil || driver == nil {
		return found, err
	}
	found.NoDeviceMemory, found.NoDMABuf = driver.Trial(func(m fabric.Memory) error {
		if m.DMABuf != nil && (!nic.Traits.DMABuf || !settings.DMABuf) {
			return errors.New("DMA-BUF is switched off, or this libfabric lacks it")
		}
		opened, err := d.openRegion(target{lease.Domain, ep}, m)
		return errors.Join(err, d.closeRegion(&opened))
	})
	return found, nil
}

func tryHub(lease *ofi.Lease, deviceMemory bool, undo *actors.Undo) error {
	hub, err := lease.Domain.OpenHub(lease.CQ, fabric.HubOptions{Receives: 1, DeviceMemory: deviceMemory})
	if err != nil {
		return err
	}
	if undo.Push(hub.Close); !deviceMemory {
		return nil
	}
	return hub.TryPieces()
}

func tryEndpoint(lease *ofi.Lease, settings config.Settings, deviceMemory bool, undo *actors.Undo) (*fabric.Endpoint, error) {
	av, err := lease.Domain.OpenAV()
	if err != nil {
		return nil, err
	}
	undo.Push(av.Close)
	options := fabric.EndpointOptions{Role: fabric.Writes, DeviceMemory: deviceMemory}
	if settings.Protocol == config.ProtocolSendRecv {
		options.Role = fabric.Tagged
	}
	ep, err := lease.Domain.OpenEndpoint(av, lease.CQ, options)
	if err == nil {
		undo.Push(ep.Close)
	}
	return ep, err
}
