// Package gpu asks the CUDA or ROCm driver the little that weft needs: which
// GPU a pointer is on, a context in which to register it, and a buffer on which
// to try a registration. Through GDRCopy it also lets the CPU add to a word of
// GPU memory.
//
// The driver is loaded at run time, so one binary serves hosts with and without one. It is never
// unloaded: neither driver survives that.
//
// Packages supervisor and domain call it to probe and register GPU memory, and the plugin to add
// signals. Read driver.go first; cuda.go and rocm.go are the two drivers.
package gpu

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fabric"
)

// ErrNoDriver is wrapped by Load's error when there is no GPU to be had.
var ErrNoDriver = errors.New("no GPU driver")

// trialSize is one GPU page, and a whole number of host pages on any machine.
const trialSize = 64 << 10

// A Driver is a loaded GPU driver. It is safe for concurrent use, and needs no Close.
type Driver struct {
	iface fabric.Iface
	api   vendorAPI
}

// vendorAPI is what differs between the drivers.
type vendorAPI interface {
	locate(ptr uintptr) (device int, err error)
	// enter readies the calling thread to allocate on a GPU, until leave.
	enter() (device int, leave func(), err error)
	// enterDevice readies the calling thread to ask about one GPU's memory, until leave.
	enterDevice(device int) (leave func(), err error)
	alloc(size uintptr) (uintptr, error)
	free(ptr uintptr)
	export(ptr, size uintptr) (fabric.DMABuf, error)
}

// A vendor is a driver that might be installed.
type vendor struct {
	iface fabric.Iface
	files []string
	start func(*library) (vendorAPI, error)
}

var vendors = []vendor{
	{fabric.CUDA, []string{"libcuda.so.1"}, startCUDA},
	{fabric.ROCm, []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"}, startROCm},
}

// Load returns the first driver that has a GPU, preferring one that the process
// has already loaded. It creates no context. Call it during start-up: it takes
// the dynamic loader's lock.
func Load() (*Driver, error) { return load(vendors, ifResident, fromDisk) }

// Loaded is Load for a process that has loaded a driver by itself, and costs any other nothing.
func Loaded() (*Driver, error) { return load(vendors, ifResident) }

func load(vendors []vendor, modes ...openMode) (*Driver, error) {
	var reasons []string
	tried := make(map[fabric.Iface]bool)
	for _, mode := range modes {
		for _, v := range vendors {
			if tried[v.iface] {
				continue
			}
			lib, err := openLibrary(v.files, mode)
			if err != nil && mode == ifResident {
				continue
			}
			tried[v.iface] = true
			if err == nil {
				var api vendorAPI
				if api, err = v.start(lib); err == nil {
					return &Driver{v.iface, api}, nil
				}
			}
			reasons = append(reasons, fmt.Sprintf("%s: %v", v.iface, err))
		}
	}
	if len(reasons) == 0 {
		return nil, fmt.Errorf("%w had been loaded when weft started; call CUDA or HIP first", ErrNoDriver)
	}
	return nil, fmt.Errorf("%w (%s)", ErrNoDriver, strings.Join(reasons, "; "))
}

// Iface returns libfabric's name for this driver's memory.
func (d *Driver) Iface() fabric.Iface { return d.iface }

// Locate returns the ordinal of the GPU that ptr is on. It needs no context,
// so any thread may call it.
func (d *Driver) Locate(ptr uintptr) (device int, err error) {
	if device, err = d.api.locate(ptr); err != nil {
		return 0, fmt.Errorf("address %#x is not %s device memory: %w", ptr, d.iface, err)
	}
	return device, nil
}

// OnDevice calls use on a thread from which the driver answers questions about a
// GPU's memory. A thread that has no context is lent that GPU's primary one.
func (d *Driver) OnDevice(device int, use func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	leave, err := d.api.enterDevice(device)
	if err != nil {
		return err
	}
	defer leave()
	return use()
}

// Export returns a DMA-BUF, which the caller closes, of the pages around some of a GPU's memory.
func (d *Driver) Export(device int, start, size uintptr) (exported fabric.DMABuf, err error) {
	page := uintptr(os.Getpagesize())
	skipped := start % page
	err = d.OnDevice(device, func() (err error) {
		exported, err = d.api.export(start-skipped, (skipped+size+page-1)/page*page)
		return err
	})
	exported.Offset += uint64(skipped)
	return exported, err
}

// KeepReady keeps a GPU ready for the calling goroutine's trials, until it calls
// release. In a process that uses no GPU, each trial would otherwise create a
// context and destroy it, which is slow. A failure is left for Trial to report.
func (d *Driver) KeepReady() (release func()) {
	runtime.LockOSThread()
	_, leave, err := d.api.enter()
	return func() {
		if err == nil {
			leave()
		}
		runtime.UnlockOSThread()
	}
}

// Trial lends a small device buffer to try, first by address and then as a
// DMA-BUF, and returns how each went. try must let go of it before returning.
//
// Call it on the thread that NCCL called on, so that the buffer is on the GPU
// which that thread has chosen.
func (d *Driver) Trial(try func(fabric.Memory) error) (plain, dmabuf error) {
	err := d.lend(func(m fabric.Memory) error {
		plain = try(m)
		exported, err := d.api.export(m.Start, m.Size)
		if err != nil {
			dmabuf = fmt.Errorf("export a DMA-BUF: %w", err)
			return nil
		}
		defer func() { _ = unix.Close(exported.FD) }()
		m.DMABuf = &exported
		dmabuf = try(m)
		return nil
	})
	if err != nil {
		return err, err
	}
	return plain, dmabuf
}

// lend calls use with one aligned page of the calling thread's GPU.
func (d *Driver) lend(use func(fabric.Memory) error) error {
	runtime.LockOSThread() // the drivers keep the current GPU in the thread
	defer runtime.UnlockOSThread()

	device, leave, err := d.api.enter()
	if err != nil {
		return err
	}
	defer leave()
	base, err := d.api.alloc(2 * trialSize) // small allocations are not aligned
	if err != nil {
		return err
	}
	defer d.api.free(base)
	return use(fabric.Memory{Start: (base + trialSize - 1) &^ (trialSize - 1), Size: trialSize, Iface: d.iface, Device: device})
}
