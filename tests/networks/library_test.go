package networks

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/tests/harness"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

// playRank joins a job, says so, and once its input ends exchanges with every other rank.
func playRank() {
	ctx, cancel := context.WithTimeout(context.Background(), jobtest.Patience)
	defer cancel()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	rt, err := weft.Open(ctx)
	check(err)
	defer rt.Close()
	group, err := collective.Join(ctx, rt)
	check(err)
	defer group.Close()
	fmt.Println("has met the others")
	_, _ = fmt.Scanln()

	const block = 1 << 16
	data := slices.Repeat([]byte{byte(group.Rank())}, group.Size()*block)
	check(collective.AllToAll(ctx, group, data, data))
	for i, got := range data {
		if int(got) != i/block {
			log.Fatalf("byte %d is from rank %d", i, got)
		}
	}
}

// runLibrary runs a rank on each machine, and calls joined once they have all met.
func runLibrary(t *testing.T, c *harness.Cluster, launcher func(rank int) string, joined func()) {
	t.Helper()
	input, release, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	defer release.Close()
	var ranks []*process.Process
	for rank, m := range c.Machines {
		cmd := exec.Command(os.Args[0])
		cmd.Env = slices.Concat(c.Setup().Env, strings.Fields(launcher(rank)), []string{jobtest.ChildVariable + "=1", "GORACE=atexit_sleep_ms=0"})
		cmd.Stdin = input
		ranks = append(ranks, process.Start(t, cmd, process.Hooks{Launch: m.Start}))
	}
	for _, rank := range ranks {
		rank.Await("has met the others")
	}
	joined()
	release.Close()
	for _, rank := range ranks {
		rank.Exits(0)
	}
}

// Rank 0 is on the last host of the list.
func TestRanksMeetWhereverRankZeroIs(t *testing.T) {
	t.Parallel()
	runLibrary(t, harness.NewCluster(t, 3, 1), func(rank int) string {
		return fmt.Sprint("SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=3 SLURM_STEP_NODELIST=198.18.0.[9,3,2,1] SLURM_PROCID=", rank)
	}, func() {})
}

func TestFirstContactAfterTheRendezvousCableIsCut(t *testing.T) {
	t.Parallel()
	for cut := range 2 {
		t.Run(fmt.Sprint("at rank ", cut), func(t *testing.T) {
			t.Parallel()
			c := harness.NewCluster(t, 4, 2)
			runLibrary(t, c, func(rank int) string {
				return fmt.Sprintf("RANK=%d WORLD_SIZE=4 WEFT_RENDEZVOUS=%s:7000", rank, c.Address(0, 0))
			}, func() { c.Cut(harness.DropBoth, cut, 0) })
		})
	}
}
