package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/measure"
	"github.com/weft/weft/internal/config"
)

type benchFlags struct {
	listen, connect string
	matrix, partner bool
	windows         bool
	provider        string
	device          int // -1: the library's choice
	sizes           []string
	duration        time.Duration
	timeout         time.Duration
	tolerance       float64
	json            *bool
}

// benchReport is what `weft bench --json` prints.
type benchReport struct {
	Provider string        `json:"provider"`
	Device   string        `json:"device"`
	Rails    []string      `json:"rails"`
	Results  []benchResult `json:"results"`
}

type benchResult struct {
	Bytes             int     `json:"bytes"`
	LatencyMicros     float64 `json:"latency_us"`
	TailMicros        float64 `json:"latency_p99_us"`
	BytesPerSecond    float64 `json:"bytes_per_second"`
	MessagesPerSecond float64 `json:"messages_per_second"`
}

func newBenchCommand() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure latency and bandwidth",
		Long: `Measure latency and bandwidth by message size, in host memory: between two local
processes, between two hosts, or with --matrix between every two hosts of a job
on every rail. Latency is half a round trip. Each size is first checked with
random data.

With --matrix, the exit status is 1 if a link is slow or dead.`,
		Example: `  weft bench
  weft bench --provider shm --sizes 8,64K --json
  weft bench --windows                     # puts and gets, in shared memory
  weft bench --listen :7000                # on one host
  weft bench --connect node1:7000          # on the other
  srun -N 16 --ntasks-per-node 1 weft bench --matrix`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", "", "wait at `host:port` for one --connect")
	flags.StringVar(&f.connect, "connect", "", "measure against the --listen at `host:port`")
	flags.BoolVar(&f.matrix, "matrix", false, "measure every pair of hosts on every rail; start it with a launcher")
	flags.BoolVar(&f.windows, "windows", false, "time puts and gets of scattered pages against one message; on one host, in shared memory unless --device or --provider is given")
	flags.StringVar(&f.provider, "provider", "", "the libfabric provider, in place of FI_PROVIDER")
	flags.IntVar(&f.device, "device", 0, "the device's `index` in weft devices (default: 0, or between hosts the one on which they met)")
	flags.StringSliceVar(&f.sizes, "sizes", nil, "message `sizes` (default: 8 B to 16 MiB; one size, 1M, with --matrix)")
	flags.DurationVar(&f.duration, "time", 0, "`duration` of each measurement (default: 200ms; 50ms with --matrix)")
	flags.DurationVar(&f.timeout, "timeout", 3*time.Second, "with --matrix, the silence after which a link is dead")
	flags.Float64Var(&f.tolerance, "tolerance", 2, "with --matrix, the `factor` by which a slow link is worse than the typical one")
	flags.BoolVar(&f.partner, partnerFlag, false, "")
	_ = flags.MarkHidden(partnerFlag) // fails only for a flag that does not exist
	f.json = jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("listen", "connect", "matrix")
	cmd.MarkFlagsMutuallyExclusive("device", "matrix")
	for _, other := range []string{"listen", "matrix", "sizes", "time"} {
		cmd.MarkFlagsMutuallyExclusive("windows", other)
	}
	cmd.AddCommand(collectiveBenchCommands()...)
	return cmd
}

func (f benchFlags) run(cmd *cobra.Command) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	sizes, err := f.check(cmd)
	if err != nil {
		return err
	}
	if f.matrix {
		return f.runMatrix(ctx, out, sizes)
	}
	if (f.listen+f.connect != "" || f.windows || f.partner) && !cmd.Flags().Changed("device") {
		f.device = -1
	}
	rt, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	conn, wait, err := f.meet(ctx, rt)
	if err != nil {
		return err
	}
	defer wait()
	end := measure.NewEnd(rt, conn)
	defer end.Close()
	if f.listen != "" || f.partner {
		return end.Follow(ctx)
	}

	if f.windows {
		return f.runWindows(ctx, out, end, conn.Device())
	}
	if sizes == nil {
		sizes = []int{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}
	}
	device := conn.Device()
	report := benchReport{Provider: device.Provider, Device: device.Name, Rails: device.Rails}
	if report.Results, err = measureSizes(ctx, end, sizes, cmp.Or(f.duration, 200*time.Millisecond)); err != nil {
		return err
	}
	if *f.json {
		return printJSON(out, report)
	}
	return report.print(out)
}

// check returns the sizes that were asked for.
func (f benchFlags) check(cmd *cobra.Command) (sizes []int, err error) {
	if sizes, err = parseSizes(f.sizes, measure.MaxSize); err != nil {
		return nil, err
	}
	switch changed := cmd.Flags().Changed; {
	case f.device < 0:
		return nil, usagef("--device: there is no device %d", f.device)
	case f.duration <= 0 && changed("time"):
		return nil, usagef("--time must be positive")
	case f.timeout < config.LeastPeerTimeout:
		return nil, usagef("--timeout must be at least %v", config.LeastPeerTimeout)
	case changed("listen") && f.listen == "", changed("connect") && f.connect == "":
		return nil, usagef("--listen and --connect need a host:port")
	case !f.matrix && (changed("timeout") || changed("tolerance")):
		return nil, usagef("--timeout and --tolerance need --matrix")
	case f.matrix && (len(sizes) > 1 || len(sizes) == 1 && sizes[0] == 0):
		return nil, usagef("--matrix takes one size, above 0")
	case !(f.tolerance > 1):
		return nil, usagef("--tolerance must be above 1")
	}
	return sizes, nil
}

func parseSizes(texts []string, largest uint64) (sizes []int, err error) {
	for _, text := range texts {
		size, err := config.ParseSize(text)
		if err != nil || size < 0 || uint64(size) > largest {
			return nil, usagef("--sizes: %q is not a size from 0 to %s, such as 8 or 64K", text, formatSize(largest))
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}

// openOn starts a runtime on the provider that --provider names, if it names one.
func openOn(ctx context.Context, provider string, options ...weft.Option) (*weft.Runtime, error) {
	if provider != "" {
		options = append(options, weft.WithProvider(provider))
	}
	return weft.Open(ctx, options...)
}

// open starts a runtime that does not log, since what fails here is returned.
func (f benchFlags) open(ctx context.Context) (*weft.Runtime, error) {
	if _, warnings, _ := config.Load(); !f.partner {
		warn(warnings)
	}
	return openOn(ctx, f.provider, weft.WithLogger(slog.New(slog.DiscardHandler)))
}

// meet connects to the other end. Call wait once the connection is closed.
func (f benchFlags) meet(ctx context.Context, rt *weft.Runtime) (conn *weft.Conn, wait func(), err error) {
	var options []weft.ConnOption
	if count := len(rt.Devices()); f.device >= count {
		return nil, nil, usagef("--device: there is no device %d; the devices are 0 to %d", f.device, count-1)
	} else if f.device >= 0 {
		options = append(options, weft.OnDevice(f.device))
	}
	switch {
	case f.connect != "":
		conn, err = rt.Dial(ctx, f.connect, options...)
	case f.listen != "":
		conn, err = acceptOne(ctx, rt, f.listen, options)
	case f.partner:
		conn, err = connectOver(ctx, rt, os.NewFile(partnerDescriptor, "parent"), options)
	default:
		flags := []string{"--provider=" + f.provider}
		if f.device >= 0 {
			flags = append(flags, fmt.Sprint("--device=", f.device))
		}
		return startPartner(ctx, rt, options, flags...)
	}
	return conn, func() {}, err
}

func acceptOne(ctx context.Context, rt *weft.Runtime, address string, options []weft.ConnOption) (*weft.Conn, error) {
	listener, err := rt.Listen(ctx, address, options...)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	sayf(os.Stderr, "Listening at %s", listener.Addr())
	return listener.Accept(ctx)
}

func measureSizes(ctx context.Context, end *measure.End, sizes []int, duration time.Duration) (results []benchResult, err error) {
	progress := newProgressLine()
	defer progress.clear()
	for i, size := range sizes {
		progress.showf("measuring %s (%d of %d)", formatSize(uint64(size)), i+1, len(sizes))
		if err := end.Check(ctx, size); err != nil {
			return nil, err
		}
		median, tail, err := end.Latency(ctx, size, duration)
		if err != nil {
			return nil, err
		}
		rate, err := end.Rate(ctx, size, measure.Outward, duration)
		if err != nil {
			return nil, err
		}
		results = append(results, benchResult{size, float64(median) / 1e3, float64(tail) / 1e3, rate * float64(size), rate})
	}
	return results, end.Finish(ctx)
}

func (r benchReport) print(out io.Writer) error {
	sayf(out, "Device %s, provider %s", r.Device, r.Provider)
	rows := [][]string{{"SIZE", "LATENCY µs", "    P99 µs", "      MB/s", "MESSAGES/s"}}
	for _, x := range r.Results {
		rows = append(rows, []string{formatSize(uint64(x.Bytes)), fmt.Sprintf("%10.2f", x.LatencyMicros), fmt.Sprintf("%10.2f", x.TailMicros),
			fmt.Sprintf("%10.1f", x.BytesPerSecond/1e6), fmt.Sprintf("%10.0f", x.MessagesPerSecond)})
	}
	return printTable(out, rows)
}
