package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weft/weft/cmd/weft/internal/measure"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/job/launcher"
)

const largestCollective = 16 << 30

type collectiveBench struct {
	measure.CollectiveOptions
	ranks    int
	sizes    []string
	provider string
	json     *bool
}

type collectiveReport struct {
	Collective string                  `json:"collective"`
	Type       string                  `json:"type"`
	Ranks      int                     `json:"ranks"`
	InPlace    bool                    `json:"in_place"`
	Rows       []measure.CollectiveRow `json:"rows"`
}

func collectiveBenchCommands() (commands []*cobra.Command) {
	for _, name := range measure.Collectives() {
		b := &collectiveBench{CollectiveOptions: measure.CollectiveOptions{Collective: name}}
		cmd := &cobra.Command{
			Use:   name,
			Short: "Time the Go library's " + name + " by size",
			Long: "Time the Go library's " + name + ` by size, and check its results.

Under mpirun, srun, torchrun or weft run, each process is a rank. Otherwise the
command starts ranks on this host. The columns are those of nccl-tests. The time
is the median over samples, on the slowest rank; reductions are sums.`,
			Example: "  weft bench " + name + " -n 4\n  srun weft bench " + name + " --sizes 8,4K,64M --json",
			Args:    cobra.NoArgs,
			RunE:    func(cmd *cobra.Command, _ []string) error { return b.run(cmd) },
		}
		flags := cmd.Flags()
		flags.IntVarP(&b.ranks, "ranks", "n", 2, "how many ranks to start, where no launcher has")
		flags.StringSliceVar(&b.sizes, "sizes", strings.Fields("8 64 512 4K 32K 256K 1M 4M 16M 64M"), "bytes in the largest buffer of a rank")
		flags.StringVar(&b.Type, "type", "float32", "element type: "+strings.Join(slices.Sorted(maps.Keys(measure.Types)), ", "))
		flags.IntVar(&b.Samples, "samples", 21, "how many batches of calls to time for each size")
		flags.BoolVar(&b.InPlace, "in-place", false, "use one buffer for input and result")
		flags.BoolVar(&b.Registered, "registered", false, "use registered buffers, not ordinary slices")
		flags.StringVar(&b.provider, "provider", "", "libfabric provider (default: the best, and shared memory within a host)")
		b.json = jsonFlag(cmd)
		commands = append(commands, cmd)
	}
	return commands
}

func (b *collectiveBench) run(cmd *cobra.Command) error {
	sizes, err := parseSizes(b.sizes, largestCollective)
	if err != nil {
		return err
	}
	if len(sizes) == 0 {
		return usagef("--sizes is empty")
	}
	if measure.Types[b.Type] == nil {
		return usagef("--type is %q, which is not an element type", b.Type)
	}
	if b.Samples < 1 || b.Samples > 100_000 {
		return usagef("--samples is %d, but must be from 1 to 100000", b.Samples)
	}
	if _, err := launcher.Detect(os.Getenv); !errors.Is(err, launcher.ErrNone) {
		return b.runRank(cmd.Context(), cmd.OutOrStdout(), sizes)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return (&localJob{size: b.ranks, command: append([]string{self}, os.Args[1:]...)}).run(cmd.Context())
}

func (b *collectiveBench) runRank(ctx context.Context, out io.Writer, sizes []int) error {
	rt, err := openOn(ctx, b.provider)
	if err != nil {
		return err
	}
	defer rt.Close()
	group, err := collective.Join(ctx, rt)
	if err != nil {
		return err
	}
	defer group.Close()

	table := out
	if group.Rank() != 0 {
		out = io.Discard
	}
	if group.Rank() != 0 || *b.json {
		table = io.Discard
	}
	// Rows appear as they are measured, so the columns have fixed widths.
	fmt.Fprintf(table, "# %s of %s on %d ranks\n%12s %12s %12s %12s %12s %7s\n", b.Collective, b.Type, group.Size(),
		"size (B)", "count", "time (us)", "algbw (GB/s)", "busbw (GB/s)", "wrong")
	report, wrong := collectiveReport{b.Collective, b.Type, group.Size(), b.InPlace, nil}, 0
	if b.Collective == "barrier" {
		sizes = []int{0}
	}
	for _, size := range sizes {
		row, err := measure.Types[b.Type](ctx, rt, group, b.CollectiveOptions, size)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%12d %12d %12.2f %12.3f %12.3f %7d\n", row.Bytes, row.Count, row.Microseconds, row.AlgorithmGBps, row.BusGBps, row.Wrong)
		report.Rows, wrong = append(report.Rows, row), wrong+row.Wrong
	}
	if *b.json {
		err = printJSON(out, report)
	}
	if wrong > 0 {
		return fmt.Errorf("%d elements of the results were wrong", wrong)
	}
	return err
}
