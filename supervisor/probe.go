package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/domain"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/topology"
)

// A host may have 32 NICs and 8 ranks, each of which uses 4. So a start tries one NIC
// of each model, and the others are first opened when a domain needs them. None is ever
// left out of the devices: NCCL expects the ranks of a host to see the same ones.

var errNotAsked = errors.New("GPU memory was not tried")

// probe learns what each NIC can do. It fails if no NIC opens.
func (m *machine) probe(noDriver error) error {
	nics := m.found.NICs
	if m.driver != nil && nics[0].Traits.DeviceMemory {
		defer m.driver.KeepReady()()
	}
	models := make(map[string][]*fabric.NIC)
	for _, nic := range nics {
		models[topology.Model(nic)] = append(models[topology.Model(nic)], nic)
	}
	var failures []error
	for _, alike := range models {
		found, err := domain.Abilities{NoDeviceMemory: noDriver, NoDMABuf: noDriver}, error(nil)
		if m.forNCCL || m.driver != nil {
			found, err = m.probeModel(alike, noDriver)
		}
		if err != nil {
			failures = append(failures, err)
			found = domain.Abilities{NoDeviceMemory: err, NoDMABuf: err}
		}
		for _, nic := range alike {
			m.abilities[nic] = found
		}
	}
	if len(failures) == len(models) {
		return errors.Join(failures...)
	}
	for _, failure := range failures {
		m.log.Warn("a NIC does not open, and its device may fail: " + failure.Error())
	}
	return nil
}

// probeModel tries NICs of one model until it has a result that it can trust. One failure may
// be transient, and a rank that believed it would choose other protocols than its neighbours.
func (m *machine) probeModel(alike []*fabric.NIC, noDriver error) (best domain.Abilities, err error) {
	opened := false
	for i := range max(fabric.OpenTries, len(alike)) {
		nic := alike[i%len(alike)]
		found, failure := domain.Probe(nic, m.settings, m.driver, noDriver)
		if failure != nil {
			err = failure
			time.Sleep(fabric.RetryPause)
			continue
		}
		final := m.driver == nil || !nic.Traits.DeviceMemory || found.NoDeviceMemory == nil || found.NoDMABuf == nil
		if final || opened {
			return found, nil
		}
		best, opened = found, true
	}
	if opened {
		return best, nil
	}
	return best, err
}

// CheckGPUMemory says why a range cannot be registered as GPU memory on any device, if it cannot.
func (r *Runtime) CheckGPUMemory(address, size uintptr) error {
	devices := r.numbered()
	if !slices.ContainsFunc(devices, func(d *device) bool { return d.NoDeviceMemory == nil }) {
		return devices[0].NoDeviceMemory
	}
	_, err := r.machine.driver.Locate(address)
	if err == nil {
		_, err = r.machine.driver.Locate(address + size - 1)
	}
	return err
}

// workingRails returns the NICs for a new domain of a device. One that does not open
// gives its rail to another of the device's, so that rails still pair up by number.
func (m *machine) workingRails(d Device) []*fabric.NIC {
	if !m.forNCCL || len(d.NICs) == 1 {
		return d.NICs
	}
	failures := make([]error, len(d.NICs))
	var working []*fabric.NIC
	for i, nic := range d.NICs {
		if failures[i] = m.tryOpening(nic); failures[i] == nil {
			working = append(working, nic)
		}
	}
	rails := slices.Clone(d.NICs)
	for i, failure := range failures {
		if failure != nil && len(working) > 0 {
			rails[i] = working[i%len(working)]
			m.log.Warn(fmt.Sprintf("device %s is slower than it should be: %s does not open, and %s takes its rail: %v",
				d.Name, d.NICs[i].Name, rails[i].Name, failure))
		}
	}
	return rails
}

func (m *machine) tryOpening(nic *fabric.NIC) error {
	for try := 1; ; try++ {
		if _, err := domain.Probe(nic, m.settings, nil, errNotAsked); err == nil || try == fabric.OpenTries {
			return err
		}
		time.Sleep(fabric.RetryPause)
	}
}
