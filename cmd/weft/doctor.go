package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft/internal/topology"
)

// The outcomes of a check.
const (
	checkOK      = "ok"
	checkWarning = "warning"
	checkFailed  = "failed"
)

// childPatience bounds each check that runs in a process of its own.
const childPatience = time.Minute

// diagnosis is what `weft doctor --json` prints.
type diagnosis struct {
	Host     string    `json:"host"`
	Version  string    `json:"version"`
	OK       bool      `json:"ok"`
	Findings []finding `json:"findings"`

	live io.Writer // where findings are shown as they are made
}

type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Cure   string `json:"cure,omitempty"`
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that weft can run here and that NCCL would use it",
		Long: `Check the settings, the launcher, libfabric and its providers, the NICs, limits,
GPU support, and whether NCCL would find the plugin and the tuner. Then move
checked data between two processes on each device. Run it as the job runs: with
the same launcher, container and variables.

The exit status is 1 if a check failed, or with --strict if one warned.`,
		Example: `  weft doctor
  NCCL_NET_PLUGIN=weft NCCL_NET=weft srun -N 16 weft doctor --strict --json`,
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, out := diagnosis{Version: buildVersion(), live: cmd.OutOrStdout()}, cmd.OutOrStdout()
		if d.Host, _ = os.Hostname(); *asJSON {
			d.live = io.Discard
		}
		if d.examine(cmd.Context()); cmd.Context().Err() != nil {
			return cmd.Context().Err()
		}
		failures, warnings := d.count(checkFailed), d.count(checkWarning)
		d.OK = failures == 0 && (warnings == 0 || !*strict)
		sayf(d.live, "")
		sayf(d.live, "Failures: %d. Warnings: %d.", failures, warnings)
		if *asJSON {
			if err := printJSON(out, d); err != nil {
				return err
			}
		}
		if !d.OK {
			return statusFailed
		}
		return nil
	}
	return cmd
}

func (d *diagnosis) add(f finding) {
	d.Findings = append(d.Findings, f)
	sayf(d.live, "%-8s %-14s %s", f.Status, f.Check, f.Detail)
	if f.Cure != "" {
		sayf(d.live, "%-8s %-14s cure: %s", "", "", f.Cure)
	}
}

func (d *diagnosis) passf(check, format string, args ...any) {
	d.add(finding{Check: check, Status: checkOK, Detail: fmt.Sprintf(format, args...)})
}

func (d *diagnosis) count(status string) (n int) {
	for _, f := range d.Findings {
		if f.Status == status {
			n++
		}
	}
	return n
}

// examine skips the checks that would only repeat an earlier failure.
func (d *diagnosis) examine(ctx context.Context) {
	settings := d.checkSettings()
	d.checkLauncher()
	d.checkLimits()
	d.checkMounts()
	host := topology.Detect("/sys")
	var devices []offeredDevice
	if d.checkProviders(host, settings) {
		devices = d.checkDevices(settings)
	}
	if len(devices) > 0 {
		d.checkLockedMemory(devices[0].pins)
		d.checkGPU(host, devices)
	}
	runs := d.count(checkFailed) == 0
	d.checkPlugin(ctx, runs)
	d.checkTuner(ctx)
	for i := 0; runs && i < len(devices) && ctx.Err() == nil; i++ {
		d.checkTransfer(ctx, devices[i])
	}
}

// askSelf runs a command that prints JSON in another process, so that the doctor
// outlives a library that hangs or crashes.
func askSelf[T any](ctx context.Context, args ...string) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, childPatience)
	defer cancel()
	var complaint bytes.Buffer
	cmd := selfCommand(ctx, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return answer, fmt.Errorf("no answer within %v", childPatience)
	}
	if err != nil {
		return answer, fmt.Errorf("%.1000s (%w)", strings.Join(strings.Fields(complaint.String()), " "), err)
	}
	// Libraries may print too, so the answer is only the last line.
	out = bytes.TrimSpace(out)
	return answer, json.Unmarshal(out[bytes.LastIndexByte(out, '\n')+1:], &answer)
}
