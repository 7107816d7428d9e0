package main

// #include "core.h"
import "C"

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/supervisor"
)

// stopPatience bounds the wait at dlclose and exit. dlclose holds the loader's
// lock, which a provider may need in order to stop.
const stopPatience = 5 * time.Second

// contextID names one of NCCL's contexts, which owns listeners and connections.
type contextID uint64

// sharedContext serves the ABI versions that have no contexts, and ends only with the shim.
const sharedContext contextID = 0

var errExiting = errors.New("the process is exiting")

// plugin is all that the core keeps on NCCL's behalf.
type plugin struct {
	lifecycle sync.Mutex // held while the runtime starts or stops
	runtime   *supervisor.Runtime
	shims     int // copies of the shim that are loaded
	exiting   atomic.Bool
	contexts  map[contextID]bool // of the network
	fused     fusions

	rmaContexts map[contextID]bool // of the one-sided tables
	verdict     *verdict           // nil until NCCL first asks for a one-sided context

	mu        sync.Mutex // never held during a call into the engine
	listeners map[uint64]listener
	attempts  map[uint64]attempt
	comms     map[*C.weft_comm]*comm
	regions   map[uint64]region
	meshes    map[*C.weft_mesh]*mesh
}

var core = plugin{
	contexts:    make(map[contextID]bool),
	rmaContexts: make(map[contextID]bool),
	listeners:   make(map[uint64]listener),
	attempts:    make(map[uint64]attempt),
	comms:       make(map[*C.weft_comm]*comm),
	regions:     make(map[uint64]region),
	meshes:      make(map[*C.weft_mesh]*mesh),
}

var lastNumber atomic.Uint64

// nextNumber returns a new number for NCCL to use as a pointer. It is never 0, which would be NULL.
func nextNumber() uint64 { return lastNumber.Add(1) }

func (p *plugin) attach() {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if p.shims++; p.shims == 1 {
		hostLog.use(toStderr)
	}
}

// detach stops everything when the last shim is unloaded, or the process exits.
func (p *plugin) detach(exiting bool) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		guard("unload", func() error { p.leave(exiting); return nil })
	}()
	timeout := time.NewTimer(stopPatience)
	defer timeout.Stop()
	select {
	case <-stopped:
	case <-timeout.C:
		log.Warn("unload: gave up waiting for the runtime to stop", "after", stopPatience)
		hostLog.use(nil)
	}
}

func (p *plugin) leave(exiting bool) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if exiting {
		p.exiting.Store(true)
	}
	if p.shims--; p.shims > 0 {
		return
	}
	defer hostLog.use(nil)
	clear(p.contexts)
	clear(p.rmaContexts)
	p.verdict = nil
	if !p.fused.outlivesUnload {
		p.fused = fusions{}
	}
	if err := p.stop(); err != nil {
		log.Warn("unload: " + err.Error())
	}
}

func (p *plugin) openContext(id contextID) error {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if err := p.start(); err != nil {
		return err
	}
	if id != sharedContext && len(p.contexts) == 0 {
		p.fused.inDoubt = true
	}
	p.contexts[id] = true
	return nil
}

// runtimeFor starts the runtime if need be: NCCL 2.22 and 2.23 reload a plugin without calling init.
func (p *plugin) runtimeFor(owner contextID) (*supervisor.Runtime, error) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if owner != sharedContext && !p.isOpen(owner) && !p.exiting.Load() {
		return nil, badArgument("context %#x is not open", uint64(owner))
	}
	err := p.ready()
	return p.runtime, err
}

// finalize reaps what one context left open, and with the last stops the runtime.
func (p *plugin) finalize(owner contextID) error {
	rt, err := p.closeContext(owner)
	if rt != nil {
		free := p.forget(func(id contextID) bool { return id == owner })
		rt.Release(uint64(owner))
		free()
	}
	return err
}

// closeContext returns the runtime if it goes on for other contexts.
func (p *plugin) closeContext(owner contextID) (*supervisor.Runtime, error) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if !p.isOpen(owner) {
		return nil, nil
	}
	delete(p.contexts, owner)
	delete(p.rmaContexts, owner)
	if len(p.contexts) > 0 || p.servesOneSided() {
		return p.runtime, nil
	}
	return nil, p.stop()
}

// isOpen tells whether a context is open. The caller holds lifecycle.
func (p *plugin) isOpen(id contextID) bool { return p.contexts[id] || p.rmaContexts[id] }

// start does nothing if the runtime is running. The caller holds lifecycle.
func (p *plugin) start() error {
	if p.exiting.Load() {
		return errExiting
	}
	if p.runtime != nil {
		return nil
	}
	if err := makeRoom(0); err != nil {
		return err
	}
	settings, warnings, err := config.Load()
	for _, warning := range warnings {
		log.Warn(warning)
	}
	if err != nil {
		return badArgument("%v", err)
	}
	p.runtime, err = supervisor.Start(supervisor.Options{Settings: settings, Log: log, NCCL: true, MakeRoom: makeRoom})
	p.fused.made = 0
	return err
}

// ready starts the runtime, with the fused devices that NCCL knows. The caller holds lifecycle.
func (p *plugin) ready() error {
	if err := p.start(); err != nil {
		return err
	}
	return p.fused.restore(p.runtime)
}

// stop ends the runtime and everything in it. The caller holds lifecycle.
func (p *plugin) stop() error {
	if p.runtime == nil {
		return nil
	}
	rt := p.runtime
	p.runtime = nil
	if p.exiting.Load() {
		defer p.unmapWindows()
		return rt.Stop() // the comms are not freed, since other threads may still be using them
	}
	free := p.forget(func(contextID) bool { return true })
	defer free()
	return rt.Stop()
}

// forget takes what the given contexts own out of the tables. The caller ends their requests, and
// then calls free to release their C memory.
func (p *plugin) forget(gone func(contextID) bool) (free func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.listeners, func(_ uint64, l listener) bool { return gone(l.owner) })
	maps.DeleteFunc(p.attempts, func(_ uint64, a attempt) bool { return gone(a.owner) })
	maps.DeleteFunc(p.regions, func(_ uint64, r region) bool { return gone(r.comm.owner) })
	var frees []func()
	for key, c := range p.comms {
		if gone(c.owner) {
			delete(p.comms, key)
			frees = append(frees, c.free)
		}
	}
	for key, m := range p.meshes {
		if gone(m.owner) {
			delete(p.meshes, key)
			frees = append(frees, m.free)
		}
	}
	return func() {
		for _, free := range frees {
			free()
		}
	}
}

// These reach one of the plugin's tables under its lock.

func put[K comparable, V any](p *plugin, table map[K]V, key K, value V) {
	p.mu.Lock()
	defer p.mu.Unlock()
	table[key] = value
}

func get[K comparable, V any](p *plugin, table map[K]V, key K) (V, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	value, ok := table[key]
	return value, ok
}

func take[K comparable, V any](p *plugin, table map[K]V, key K) (V, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	value, ok := table[key]
	delete(table, key)
	return value, ok
}
