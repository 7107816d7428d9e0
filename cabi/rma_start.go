package main

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/supervisor"
)

// A verdict says whether this host can serve the one-sided tables. It stands until the
// plugin is unloaded: after one refusal NCCL no longer finalizes the contexts that it has.
type verdict struct {
	mapper  *gpu.Mapper // nil on a host with no GPU
	refusal error
}

var errOtherNetwork = errors.New("NCCL has not started weft's network, whose devices they use")

// openOneSided opens a context for the one-sided tables. Once it has, NCCL promises
// them to its application, so every requirement is tested here.
func (p *plugin) openOneSided(id contextID) error {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if p.verdict == nil {
		driver, _ := gpu.Load() // with no GPU, windows are in host memory
		if p.runtime == nil && driver != nil {
			return errOtherNetwork
		}
		if err := p.start(); err != nil {
			return err
		}
		p.verdict = judge(driver, p.physicalDevices())
	}
	if p.verdict.refusal == nil {
		p.rmaContexts[id] = true
	}
	return p.verdict.refusal
}

// servesOneSided tells whether a one-sided context has anything open. A context with nothing open
// must not keep the runtime running, since NCCL 2.32 never finalizes some. The caller holds
// lifecycle.
func (p *plugin) servesOneSided() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.meshes {
		if p.rmaContexts[m.owner] {
			return true
		}
	}
	for _, l := range p.listeners {
		if p.rmaContexts[l.owner] {
			return true
		}
	}
	return false
}

func judge(driver *gpu.Driver, devices []supervisor.Device) *verdict {
	if driver == nil {
		return &verdict{}
	}
	for _, device := range devices {
		if device.NoDeviceMemory != nil {
			return &verdict{refusal: fmt.Errorf("%s cannot reach GPU memory: %w", device.Name, device.NoDeviceMemory)}
		}
	}
	mapper, err := driver.LoadMapper()
	if err != nil {
		return &verdict{refusal: fmt.Errorf("signals cannot be added in GPU memory: %w", err)}
	}
	return &verdict{mapper: mapper}
}

func (p *plugin) mapper() *gpu.Mapper {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if p.verdict == nil {
		return nil
	}
	return p.verdict.mapper
}
