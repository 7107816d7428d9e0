package launcher

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func envOf(settings string) Env {
	values := map[string]string{}
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func TestDetect(t *testing.T) {
	const slurm = " ENVIRONMENT=BATCH SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_STEP_NODELIST=gpu[09-10]"
	nodes := filepath.Join(t.TempDir(), "nodes")
	if err := os.WriteFile(nodes, []byte("x1\r\nx1\nx2\n\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	derived := func(rank, size int, job string, hosts ...string) Place {
		own := portsOf(job)
		return Place{rank, size, job, net.JoinHostPort(hosts[0], own[0]), hosts[1:], own[1:]}
	}
	for settings, want := range map[string]Place{
		"RANK=1 WORLD_SIZE=2 WEFT_JOB=j WEFT_RENDEZVOUS=h:1" + slurm:    {Rank: 1, Size: 2, Job: "j", Rendezvous: "h:1"},
		"RANK=1 WORLD_SIZE=4 MASTER_ADDR=::1 MASTER_PORT=29500" + slurm: derived(1, 4, ":29500", "::1"),
		`RANK="1" WORLD_SIZE='4' MASTER_ADDR=[::1] MASTER_PORT=“29500”`: derived(1, 4, ":29500", "::1"),
		"RANK=1 WORLD_SIZE=4": {Rank: 1, Size: 4},

		"RANK=1 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT=1": {Rank: 1, Size: 4, Job: "r"},

		slurm:                               derived(5, 8, "77.2", "gpu09", "gpu10"),
		"MASTER_ADDR=gpu10" + slurm:         derived(5, 8, "77.2", "gpu10", "gpu09"),
		"PMI_RANK=5 PMI_SIZE=8" + slurm:     derived(5, 8, "77.2", "gpu09", "gpu10"),
		"PALS_RANKID=5 PMIX_RANK=5" + slurm: derived(5, 8, "77.2", "gpu09", "gpu10"),

		"PALS_RANKID=1 PALS_LOCAL_SIZE=2 PALS_APID=a PMI_SIZE=2":                         derived(1, 2, "a", loopback),
		"PALS_RANKID=3 PALS_LOCAL_SIZE=2 PALS_APID=a WORLD_SIZE=4 PBS_NODEFILE=" + nodes: derived(3, 4, "a", "x1", "x2"),

		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2":                                                             derived(1, 2, "", loopback),
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=9":         derived(1, 2, "9", loopback),
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_orte_hnp_uri=9.0;tcp://192.0.2.1,192.0.2.9:7": derived(1, 2, "", "192.0.2.1", "192.0.2.9"),
		"JOB_COMPLETION_INDEX=3 WORLD_SIZE=4 HOSTNAME=my-job-3":                                               derived(3, 4, "my-job", "my-job-0.my-job"),
	} {
		if got, err := Detect(envOf(settings)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v; want %+v", settings, got, err, want)
		}
	}
}

func TestHostLists(t *testing.T) {
	for list, want := range map[string]string{
		"a":                             "a",
		"r[1-2]-gpu[007,099-100],login": "r1-gpu007 r1-gpu099 r1-gpu100 r2-gpu007 r2-gpu099 r2-gpu100 login",
		"a, b,":                         "a b",
		"a,b[1":                         "a",
	} {
		if got := strings.Join(expandHosts(list), " "); got != want {
			t.Errorf("%s: got %s, want %s", list, got, want)
		}
	}
	if got := len(expandHosts("a[0-999999999]b[0-999999999]")); got != mostHosts {
		t.Errorf("an endless list gave %d hosts", got)
	}
}

func TestLocalMPICHJobIsNamedAfterItsProxy(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	got, err := Detect(envOf(fmt.Sprint("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_FD=", pair[0])))
	if want := fmt.Sprint("hydra.", os.Getpid()); err != nil || got.Job != want {
		t.Errorf("got %+v, %v; want job %s", got, err, want)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for settings, want := range map[string]string{
		"RANK=4 WORLD_SIZE=4":                         `RANK="4" is not a rank from 0 to 3`,
		"RANK=x WORLD_SIZE=4":                         `RANK="x"`,
		"RANK=0 WORLD_SIZE=0":                         `WORLD_SIZE="0"`,
		"PALS_RANKID=1 PALS_LOCAL_SIZE=2 PMIX_RANK=1": "PALS_RANKID is set but the number of ranks is not: set PMI_SIZE or WORLD_SIZE",
		"PMIX_RANK=0":                                 "WORLD_SIZE",
		"FLUX_TASK_RANK=0":                            "set RANK and WORLD_SIZE",
		"LOCAL_RANK=1":                                "LOCAL_RANK is set",
		"JOB_COMPLETION_INDEX=0":                      "set WORLD_SIZE",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=http": `MASTER_PORT="http"`,
	} {
		if _, err := Detect(envOf(settings)); err == nil || errors.Is(err, ErrNone) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestNoLauncher(t *testing.T) {
	for _, settings := range []string{"", "LOCAL_RANK=-1", "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=77"} {
		if got, err := Detect(envOf(settings)); !errors.Is(err, ErrNone) {
			t.Errorf("%q: got %+v, %v", settings, got, err)
		}
	}
}

func TestOnlyTheJobKeepsANumberAfterAHash(t *testing.T) {
	env := map[string]string{RankVariable: "0", SizeVariable: "2 #2 hosts", JobVariable: "run #3"}
	if p, err := Detect(func(name string) string { return env[name] }); err != nil || p.Size != 2 || p.Job != "run #3" {
		t.Errorf("got %+v, %v", p, err)
	}
}
