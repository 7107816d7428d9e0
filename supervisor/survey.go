package supervisor

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weft/weft/domain"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/internal/topology"
	"github.com/weft/weft/internal/wire"
)

// Device is one or more NICs, and what they have been shown to do.
type Device struct {
	topology.Device
	DeviceMemory bool    // GPU memory can be registered by address
	DMABuf       bool    // and as a DMA-BUF
	Ordered128   bool    // each aligned 128 bytes land whole
	Latency      float32 // microseconds; 0: unknown
	// NoDeviceMemory says why GPU memory cannot be registered in either way.
	NoDeviceMemory error
}

// machine is what a runtime learnt at its start. Only its count of domains changes.
type machine struct {
	settings  config.Settings
	log       *slog.Logger
	host      *topology.Host
	found     fabric.Discovery // closed by the runtime's actor, last
	forNCCL   bool
	whole128  bool // NCCL relies on the provider's promise to keep each 128 bytes whole
	physical  int  // devices
	driver    *gpu.Driver
	abilities map[*fabric.NIC]domain.Abilities
	makeRoom  func(domains int) error // may be nil
	domains   atomic.Int32            // that are running
}

// Query returns what a runtime with these settings asks of libfabric.
func Query(s config.Settings) fabric.Query {
	q := fabric.Query{
		Provider: s.Provider, Named: slices.Concat(s.Rails...), Interfaces: s.SocketInterfaces,
		Exclude: s.ExcludeInterfaces, Root: s.CommID, Publish: config.Publish,
		NoIPv4: s.SocketFamily == config.FamilyIPv6,
		NoIPv6: s.SocketFamily == config.FamilyIPv4 || s.SocketFamily == config.FamilyAny && !s.IPv6,
	}
	switch s.Protocol {
	case config.ProtocolRDMA:
		q.Need = fabric.NeedWrite
	case config.ProtocolSendRecv:
		q.Need = fabric.NeedTagged
	}
	switch s.ProgressModel {
	case config.ProgressModelAuto:
		q.Progress = fabric.ProgressAuto
	case config.ProgressModelManual:
		q.Progress = fabric.ProgressManual
	}
	return q
}

func survey(o Options) (_ *machine, _ []Device, err error) {
	m := &machine{settings: o.Settings, log: o.Log, forNCCL: o.NCCL, makeRoom: o.MakeRoom,
		host: topology.Detect("/sys"), abilities: make(map[*fabric.NIC]domain.Abilities)}
	m.host.ApplyDefaults(&m.settings, m.log)
	// Starting a GPU's driver takes a second and memory on the GPU, which few Go programs have a use for.
	query, load := Query(m.settings), gpu.Loaded
	if o.NCCL {
		load = gpu.Load
	}
	var noDriver error
	if m.driver, noDriver = load(); noDriver == nil {
		query.DeviceMemory, query.Iface, query.GPU = true, m.driver.Iface(), m.driver
	}
	found, err := fabric.Discover(query)
	if err != nil {
		return nil, nil, &wire.Error{Kind: wire.Fabric, Err: m.host.ExplainMissingRDMA(err, nil, m.settings)}
	}
	defer func() {
		if err != nil {
			found.Close()
		}
	}()
	m.found = found
	reason := m.chooseProtocol(o.Settings.Protocol, &found.NICs[0].Traits)
	if caveat := found.NICs[0].TaggedCaveat(); caveat != "" && m.settings.Protocol == config.ProtocolSendRecv {
		m.log.Warn(caveat)
	}
	if err := m.probe(noDriver); err != nil {
		return nil, nil, &wire.Error{Kind: wire.Fabric, Err: err}
	}
	grouped, err := m.host.Devices(found.NICs, m.settings)
	if err != nil && found.NICs[0].TCP() && len(found.PassedOver) > 0 && m.settings.Rails == nil {
		err = fmt.Errorf("%w (passed over: %v)", err, found.PassedOver)
	}
	if err != nil {
		return nil, nil, m.host.ExplainMissingRDMA(err, found.NICs, m.settings)
	}
	m.checkAddresses(grouped)
	m.host.ReportUnusedRDMA(found.NICs, m.settings, m.log)
	m.physical = len(grouped)
	devices := make([]Device, len(grouped))
	for i, device := range grouped {
		devices[i] = m.describe(device)
	}
	if o.NCCL {
		if err := m.prepareNCCL(devices, grouped); err != nil {
			return nil, nil, err
		}
	}
	m.announce(reason, devices)
	return m, devices, nil
}

func (m *machine) provider() string { return m.found.NICs[0].Provider }

// chooseProtocol returns the reason for its choice.
func (m *machine) chooseProtocol(set config.Protocol, traits *fabric.Traits) string {
	switch {
	case m.settings.Protocol == config.ProtocolSendRecv && traits.Dials && !traits.Tagged:
		m.settings.Protocol = config.ProtocolRDMA
		return "sendrecv was asked for, but verbs has no tagged messages"
	case set != config.ProtocolAuto:
		return "as set"
	case m.settings.Protocol != config.ProtocolAuto:
		return "the platform's default"
	case traits.Write:
		m.settings.Protocol = config.ProtocolRDMA
		return "the provider has writes with completion data"
	}
	m.settings.Protocol = config.ProtocolSendRecv
	return "the provider has no writes with completion data"
}

// describe claims for a device only what all its NICs can do.
func (m *machine) describe(device topology.Device) Device {
	d := Device{Device: device, Ordered128: true, Latency: m.host.LatencyMicros()}
	var noAddress, noDMABuf error
	for _, nic := range device.NICs {
		found := m.abilities[nic]
		noAddress, noDMABuf = cmp.Or(noAddress, found.NoDeviceMemory), cmp.Or(noDMABuf, found.NoDMABuf)
		d.Ordered128 = d.Ordered128 && found.Ordered128
	}
	if d.DeviceMemory, d.DMABuf = noAddress == nil, noDMABuf == nil; !d.DeviceMemory && !d.DMABuf {
		d.NoDeviceMemory = noAddress
	}
	return d
}

func (m *machine) prepareNCCL(devices []Device, grouped []topology.Device) error {
	delivery := topology.Delivery{Provider: m.provider(), Protocol: m.settings.Protocol, GPUDirect: true, Promised: true}
	for _, d := range devices {
		if err := m.host.CheckGPUDirect(d.NoDeviceMemory, m.settings); err != nil {
			return &wire.Error{Kind: wire.Fabric, Err: err}
		}
		delivery.GPUDirect = delivery.GPUDirect && d.NoDeviceMemory == nil
		delivery.Promised = delivery.Promised && d.Ordered128
	}
	m.host.ApplyNCCLDefaults(m.log)
	if err := m.host.Publish(grouped); err != nil {
		m.log.Warn("NCCL may misjudge this host's topology: " + err.Error())
	}
	order, reason := m.host.Order(delivery)
	topology.LimitProtocols(order, reason, m.log)
	if order != topology.Unordered {
		// The NIC keeps a line whole for a GPU that polls it, and a copy by the CPU does not.
		m.settings.EagerMax, m.whole128 = -1, delivery.Promised
		m.log.Info("small messages are written by the NIC, whatever OFI_NCCL_EAGER_MAX_SIZE says, since a GPU may poll them")
	}
	return nil
}

// announce says, in one line, what was chosen and why.
func (m *machine) announce(protocolReason string, devices []Device) {
	providerReason := "the best present"
	if m.settings.Provider != "" {
		providerReason = "as named"
	}
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	memory := "host and GPU memory"
	if i := slices.IndexFunc(devices, func(d Device) bool { return d.NoDeviceMemory != nil }); i >= 0 {
		memory = fmt.Sprintf("host memory only on %s: %v", devices[i].Name, devices[i].NoDeviceMemory)
	}
	m.log.Info(fmt.Sprintf("libfabric %s, provider %s (%s), protocol %s (%s), progress %s, devices %s, %s",
		m.found.Library, m.provider(), providerReason, m.settings.Protocol, protocolReason, m.settings.Progress, strings.Join(names, " "), memory))
}

func (m *machine) domainConfig(d Device, forOneThread bool) domain.Config {
	settings := m.settings
	if d.isSharedMemory() {
		settings.Protocol = sharedProtocol
	}
	return domain.Config{
		NICs: d.NICs,
		Config: endpoint.Config{Settings: settings, DeviceMemory: d.NoDeviceMemory == nil,
			DeviceMessages: m.forNCCL && d.NoDeviceMemory == nil, Whole128: m.whole128, Transient: forOneThread, Log: m.log},
		CPUs: d.CPUs, GPU: m.driver, NoDeviceMemory: d.NoDeviceMemory, OnlyDMABuf: d.DMABuf && !d.DeviceMemory,
	}
}
