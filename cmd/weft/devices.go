package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/supervisor"
)

// offeredDevice is an element of what `weft devices --json` prints.
type offeredDevice struct {
	Index         int      `json:"index"`
	Name          string   `json:"name"`
	Provider      string   `json:"provider"`
	Protocol      string   `json:"protocol"`
	Speed         uint64   `json:"bits_per_second"`
	Rails         []string `json:"rails"`
	PCIPath       string   `json:"pci_path"`
	Memory        []string `json:"memory"` // host, gpu, dmabuf
	NoGPUMemory   string   `json:"no_gpu_memory,omitempty"`
	LatencyMicros float32  `json:"latency_us"`

	pins bool // registered memory counts as locked
}

func newDevicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the devices that NCCL would be offered",
		Example: `  weft devices
  WEFT_RAILS='eth0,eth1' weft devices --json`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, warnings, err := config.Load()
		if warn(warnings); err != nil {
			return err
		}
		devices, warnings, err := offeredDevices(settings)
		if warn(warnings); err != nil {
			return err
		}
		rows := [][]string{{"INDEX", "NAME", "PROVIDER", "PROTOCOL", "SPEED", "RAILS", "MEMORY", "PCI"}}
		for _, d := range devices {
			rows = append(rows, []string{fmt.Sprint(d.Index), d.Name, d.Provider, d.Protocol, fmt.Sprintf("%g Gbit/s", float64(d.Speed)/1e9),
				strings.Join(d.Rails, ","), strings.Join(d.Memory, ","), orDash(d.PCIPath[strings.LastIndex(d.PCIPath, "/")+1:])})
		}
		return printEither(cmd.OutOrStdout(), *asJSON, devices, rows)
	}
	return cmd
}

// offeredDevices starts a runtime as the plugin does, and returns what that warned of too.
func offeredDevices(settings config.Settings) (devices []offeredDevice, warnings []string, err error) {
	var log warningList
	rt, err := supervisor.Start(supervisor.Options{Settings: settings, Log: slog.New(&log), NCCL: true})
	if err != nil {
		return nil, log.lines, err
	}
	for index, d := range rt.Devices() {
		offered := offeredDevice{Index: index, Name: d.Name, Provider: d.NICs[0].Provider, Protocol: rt.Settings().Protocol.String(),
			Speed: d.Speed, PCIPath: d.PCIPath, Memory: []string{"host"}, LatencyMicros: d.Latency, pins: d.NICs[0].Traits.Pins}
		for _, nic := range d.NICs {
			offered.Rails = append(offered.Rails, nic.Name)
		}
		if d.DeviceMemory {
			offered.Memory = append(offered.Memory, "gpu")
		}
		if d.DMABuf {
			offered.Memory = append(offered.Memory, "dmabuf")
		}
		if d.NoDeviceMemory != nil {
			offered.NoGPUMemory = d.NoDeviceMemory.Error()
		}
		devices = append(devices, offered)
	}
	err = rt.Stop()
	return devices, log.lines, err
}

// warningList is a log that keeps the warnings.
type warningList struct {
	mu    sync.Mutex
	lines []string
}

func (*warningList) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (l *warningList) WithAttrs([]slog.Attr) slog.Handler             { return l }
func (l *warningList) WithGroup(string) slog.Handler                  { return l }

func (l *warningList) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
	return nil
}
