package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/topology"
	"github.com/weft/weft/supervisor"
)

func (d *diagnosis) checkSettings() config.Settings {
	const check = "settings"
	files := loadNCCLFiles()
	for _, file := range files.read {
		d.passf(check, "read %s, as NCCL does", file)
	}
	for _, warning := range files.warnings {
		d.add(finding{check, checkWarning, warning, troubleshooting})
	}
	settings, warnings, err := config.Load()
	for _, warning := range warnings {
		d.add(finding{check, checkWarning, warning, "correct or unset it"})
	}
	if err != nil {
		for wrong := range strings.SplitSeq(err.Error(), "\n") {
			d.add(finding{check, checkFailed, wrong, "correct or unset it"})
		}
		return settings
	}
	var set []string
	for _, e := range config.Describe(settings) {
		if e.Origin != config.OriginDefault {
			set = append(set, e.Name+"="+e.Value)
		}
	}
	if set == nil {
		set = []string{"all are at their defaults"}
	}
	d.passf(check, "%s", strings.Join(set, " "))
	return settings
}

// checkLauncher only warns, since the plugin takes its ranks from NCCL.
func (d *diagnosis) checkLauncher() {
	const check = "launcher"
	if place, err := launcher.Detect(os.Getenv); err == nil {
		d.passf(check, "this is rank %d of %d", place.Rank, place.Size)
	} else if !errors.Is(err, launcher.ErrNone) {
		d.add(finding{check, checkWarning, "a Go program could not join its job: " + err.Error(), "set or correct that variable; NCCL's plugin does not need it"})
	}
}

func (d *diagnosis) checkProviders(host *topology.Host, settings config.Settings) (usable bool) {
	const check = "provider"
	host.ApplyDefaults(&settings, slog.New(slog.DiscardHandler))
	found, err := fabric.Discover(supervisor.Query(settings))
	d.passf("libfabric", "%s, from %s", found.Library, mappedFile("libfabric.so"))
	if errors.Is(err, fabric.ErrNoProvider) || err == nil {
		for _, passed := range found.PassedOver {
			d.passf(check, "%s is passed over: %s", passed.Provider, passed.Reason)
		}
	}
	if err != nil {
		d.add(finding{check, checkFailed, host.ExplainMissingRDMA(err, nil, settings).Error(), "put the site's libfabric first in LD_LIBRARY_PATH, and give a container the NICs' devices"})
		return false
	}
	defer found.Close()
	why := "the best that works here; those that rank lower were not tried"
	if settings.Provider != "" {
		why = "the best that FI_PROVIDER allows"
	}
	d.passf(check, "%s is taken: %s", found.NICs[0].Provider, why)
	return true
}

// mappedFile returns the path of a library that this process has loaded.
func mappedFile(name string) string {
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if start := strings.IndexByte(line, '/'); strings.Contains(line, "/"+name) {
			return strings.TrimSpace(line[start:])
		}
	}
	return "an unknown file"
}

func (d *diagnosis) checkDevices(settings config.Settings) []offeredDevice {
	const check = "devices"
	devices, warnings, err := offeredDevices(settings)
	for _, warning := range warnings {
		d.add(finding{check, checkWarning, warning, troubleshooting})
	}
	if err != nil {
		d.add(finding{check, checkFailed, err.Error(), troubleshooting})
		return nil
	}
	for _, device := range devices {
		d.passf(check, "%d: %s, %g Gbit/s by %s, on %s", device.Index, device.Name, float64(device.Speed)/1e9, device.Protocol, strings.Join(device.Rails, ", "))
	}
	if slices.ContainsFunc(devices, func(device offeredDevice) bool { return len(device.Rails) != len(devices[0].Rails) }) {
		d.add(finding{check, checkWarning, "the devices have different numbers of rails", "look for a NIC that is down or missing with fi_info, or group them with WEFT_RAILS"})
	}
	if settings.Provider+settings.TCPInterface+settings.NetInterface+settings.SocketInterfaces == "" && settings.Rails == nil &&
		(devices[0].Name == "lo" || devices[0].Provider == "shm") {
		d.add(finding{check, checkWarning, "no device reaches another host", "bring a network interface up, or give the container one"})
	}
	if devices[0].Provider == "shm" {
		d.add(finding{check, checkWarning, "on shm, a rank that dies or freezes can block the others for good", "keep shm for measurements, and run jobs on another provider"})
	}
	return devices
}

// troubleshooting is the cure for the engine's messages, which mostly bring their own.
const troubleshooting = "do as the message says, or look it up in docs/troubleshooting.md"

func (d *diagnosis) checkLockedMemory(pins bool) {
	const check = "locked memory"
	var limit unix.Rlimit
	switch err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); {
	case err != nil:
		d.add(finding{check, checkWarning, "the limit cannot be read: " + err.Error(), "see that ulimit -l says unlimited"})
	case limit.Cur == unix.RLIM_INFINITY:
		d.passf(check, "unlimited")
	case mayLockAnything(limit.Cur):
		d.passf(check, "unlimited, by CAP_IPC_LOCK")
	case !pins:
		d.passf(check, "limited to %s, but this provider locks none", formatSize(limit.Cur))
	default:
		d.add(finding{check, checkWarning, "limited to " + formatSize(limit.Cur) + ", which registered buffers count against",
			"ulimit -l unlimited; docker run --ulimit memlock=-1; under Slurm, LimitMEMLOCK=infinity for slurmd and srun --propagate=NONE"})
	}
}

// mayLockAnything tells whether the process may lock more than its limit. It tries to, since having
// CAP_IPC_LOCK counts only outside user namespaces.
func mayLockAnything(limit uint64) bool {
	memory, err := unix.Mmap(-1, 0, int(limit)+os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_LOCKED)
	return err == nil && unix.Munmap(memory) == nil
}

func (d *diagnosis) checkGPU(host *topology.Host, devices []offeredDevice) {
	const check = "GPU"
	lacking := slices.IndexFunc(devices, func(device offeredDevice) bool { return device.NoGPUMemory != "" })
	switch {
	case lacking < 0:
		d.passf(check, "GPU memory was registered on every device (%s)", strings.Join(devices[0].Memory[1:], ", "))
	case host.GPUs() == 0:
		d.passf(check, "host memory only, and sysfs shows no GPU: %s", devices[lacking].NoGPUMemory)
	default:
		d.add(finding{check, checkWarning, fmt.Sprintf("NCCL will copy through host memory on %s: %s", devices[lacking].Name, devices[lacking].NoGPUMemory),
			"use an RDMA provider from a libfabric built with CUDA or ROCm, and a driver with DMA-BUF or its peer-memory module"})
	}
}

func (d *diagnosis) checkTransfer(ctx context.Context, device offeredDevice) {
	const check = "transfer"
	report, err := askSelf[benchReport](ctx, "bench", "--json", "--sizes=8,1M", "--time=20ms", fmt.Sprint("--device=", device.Index))
	if err != nil {
		d.add(finding{check, checkFailed, device.Name + ": " + err.Error(),
			"check the link, the locked-memory limit, and that the firewall or security group lets the host reach itself; FI_LOG_LEVEL=warn says more"})
		return
	}
	d.passf(check, "%s: the data arrived intact; %.1f µs, %.0f MB/s", device.Name, report.Results[0].LatencyMicros, report.Results[1].BytesPerSecond/1e6)
}
