package collective_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

// rankProcess reduces vectors of a given length until the group has a given
// size, and shrinks it after every failure.
func rankProcess() {
	if role := roles[os.Args[1]]; role != nil {
		play(role)
		return
	}
	length, _ := strconv.Atoi(os.Args[1])
	final, _ := strconv.Atoi(os.Args[2])
	ctx := context.Background()
	rt, err := weft.Open(ctx, quiet)
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	g, err := collective.Join(ctx, rt)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = g.Close() }()
	fmt.Printf("joined as %d of %d\n", g.Rank(), g.Size())
	for step := 0; g.Size() > final; step++ {
		err := sum[float32](ctx, g, length, collective.Sum)
		if failed, ok := errors.AsType[*collective.RankError](err); ok {
			fmt.Printf("rank %d failed, lost: %t: %v\n", g.JobRank(failed.Rank), errors.Is(err, weft.ErrPeerLost), err)
			broken := g
			if g, err = broken.Shrink(ctx); err == nil {
				fmt.Println("shrunk to", g.Size())
			}
			_ = broken.Close()
		}
		if err != nil {
			log.Fatal(err)
		}
		if step == 2 {
			fmt.Println("running")
		}
	}
	if err := count(ctx, g, final); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("finished with %d\n", final)
}

func TestSurvivorsNameTheDeadAndGoOn(t *testing.T) {
	for _, c := range []struct {
		provider, length string
		victim           int
	}{{"", "10", 0}, {"", "300000", 3}, {"tcp", "300000", 0}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			ranks := jobtest.StartJob(t, 5, provider(c.provider), c.length, "4")
			for _, p := range ranks {
				p.Await("running")
			}
			ranks[c.victim].Kill()
			for rank, p := range ranks {
				if rank != c.victim {
					p.Await(fmt.Sprintf("rank %d failed, lost: true", c.victim))
					p.Await("finished with 4")
					p.Exits(0)
				}
			}
		})
	}
}

func TestDeathAtAnyMomentStopsNoSurvivor(t *testing.T) {
	for _, length := range []string{"10", "300000"} {
		t.Run(length, func(t *testing.T) {
			ranks, random := jobtest.StartJob(t, 8, nil, length, "2"), rand.New(rand.NewPCG(1, 2))
			for _, p := range ranks {
				p.Await("running")
			}
			for victim := range 6 {
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
				ranks[victim].Kill()
				for _, p := range ranks[victim+1:] {
					p.Await(fmt.Sprintf("rank %d failed, lost: true", victim))
					p.Await(fmt.Sprint("shrunk to ", 7-victim))
				}
			}
			ranks[6].Exits(0)
			ranks[7].Exits(0)
		})
	}
}

func provider(name string) []string {
	if name == "" {
		return nil
	}
	return []string{"FI_PROVIDER=" + name}
}

func TestSecondDeathDuringRecovery(t *testing.T) {
	ranks := jobtest.StartJob(t, 5, nil, "10", "3")
	ranks[4].Await("running")
	ranks[0].Kill()
	ranks[1].Await("failed") // the leader of the recovery
	ranks[1].Kill()
	for _, p := range ranks[2:] {
		p.Await("finished with 3")
		p.Exits(0)
	}
}

func TestFrozenRankIsLeftOutAndLearnsIt(t *testing.T) {
	t.Parallel() // it mostly waits
	ranks := jobtest.StartJob(t, 4, []string{"WEFT_PEER_TIMEOUT=2s"}, "10", "2")
	for _, p := range ranks {
		p.Await("running")
	}
	signal := func(s syscall.Signal) {
		if err := ranks[0].Process.Signal(s); err != nil {
			t.Fatal(err)
		}
	}
	signal(syscall.SIGSTOP)
	for _, p := range ranks[1:] {
		p.Await("rank 0 failed, lost: true")
	}
	for _, p := range ranks[1:] {
		p.Await("shrunk to 3")
	}
	signal(syscall.SIGCONT)
	ranks[0].Await("given this one up for lost")
}

func TestMpirun(t *testing.T) {
	if _, err := exec.LookPath("mpirun"); err != nil {
		t.Skip("mpirun is not installed")
	}
	mpirun := jobtest.StartCommand(t, []string{
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_oob_tcp_if_include=lo",
	}, "mpirun", "-np", "3", os.Args[0], "10", "3")
	for range 3 {
		mpirun.Await("finished with 3")
	}
	mpirun.Exits(0)
}

func TestTorchrunKeepsItsOwnPort(t *testing.T) {
	taken, err := net.Listen("tcp", jobtest.Address(t))
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	host, port, _ := net.SplitHostPort(taken.Addr().String())
	start := func(rank string) *process.Process {
		return jobtest.Start(t, []string{"RANK=" + rank, "WORLD_SIZE=2", "MASTER_ADDR=" + host, "MASTER_PORT=" + port}, "10", "2")
	}
	one := start("1")
	time.Sleep(300 * time.Millisecond)
	start("0").Exits(0)
	one.Await("joined as 1 of 2")
	one.Exits(0)
}

// In a network and a mount namespace, where the name first fails and then is in /etc/hosts.
func TestRanksMayStartBeforeTheNameResolves(t *testing.T) {
	const script = `ip link set lo up; : >"$1"; mount --bind "$1" /etc/hosts
		RANK=1 "$0" 10 2 & sleep 1
		echo 127.0.0.1 job-0.invalid >>"$1"
		RANK=0 "$0" 10 2; wait $!`
	if exec.Command("unshare", "--net", "--mount", "ip", "link").Run() != nil {
		t.Skip("namespaces are not allowed here")
	}
	t.Parallel() // it mostly waits, for the resolver to read the file again
	jobtest.StartCommand(t, []string{"WORLD_SIZE=2", "WEFT_RENDEZVOUS=job-0.invalid:7000"},
		"unshare", "--net", "--mount", "sh", "-ec", script, os.Args[0], t.TempDir()+"/hosts").Exits(0)
}

func TestNoLauncherIsAJobOfOne(t *testing.T) {
	alone, half := jobtest.Start(t, nil, "10", "1"), jobtest.Start(t, []string{"WORLD_SIZE=2"}, "10", "1")
	alone.Await("joined as 0 of 1")
	alone.Exits(0)
	half.Await("set RANK and WORLD_SIZE")
	half.Exits(1)
}
