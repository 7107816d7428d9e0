package launcher

import (
	"errors"
	"fmt"
	"os"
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
	const slurm = " ENVIRONMENT=BATCH SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_STEP_NODELIST=r[1-2]-gpu[007,010-012],login"
	for settings, want := range map[string]Place{
		"RANK=1 WORLD_SIZE=2 WEFT_JOB=j WEFT_RENDEZVOUS=h:1" + slurm:    {1, 2, "j", "h:1"},
		"RANK=1 WORLD_SIZE=4 MASTER_ADDR=::1 MASTER_PORT=29500" + slurm: {1, 4, "", "[::1]:29501"},
		"RANK=1 WORLD_SIZE=4 MASTER_ADDR=h MASTER_PORT=65535":           {1, 4, "", "h:65534"},
		"RANK=1 WORLD_SIZE=4": {1, 4, "", ""},

		"RANK=1 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT=1": {1, 4, "r", ""},

		slurm:                           {5, 8, "77.2", onHost("r1-gpu007", "77.2")},
		"PMI_RANK=5 PMI_SIZE=8" + slurm: {5, 8, "77.2", onHost("r1-gpu007", "77.2")},

		"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2":                                                       {1, 2, "", onHost(loopback, "")},
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=9":   {1, 2, "9", onHost(loopback, "9")},
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_orte_hnp_uri=9.0;tcp://192.0.2.1,::1:7": {1, 2, "", onHost("192.0.2.1", "")},
		"JOB_COMPLETION_INDEX=3 WORLD_SIZE=4 HOSTNAME=my-job-3":                                         {3, 4, "", onHost("my-job-0.my-job", "my-job")},
	} {
		if got, err := Detect(envOf(settings)); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", settings, got, err, want)
		}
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
		"RANK=4 WORLD_SIZE=4":                                `RANK="4" is not a rank from 0 to 3`,
		"RANK=x WORLD_SIZE=4":                                `RANK="x"`,
		"RANK=0 WORLD_SIZE=0":                                `WORLD_SIZE="0"`,
		"JOB_COMPLETION_INDEX=0":                             "set WORLD_SIZE",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=http": `MASTER_PORT="http"`,
	} {
		if _, err := Detect(envOf(settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestNoLauncher(t *testing.T) {
	for _, settings := range []string{"", "ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=77"} {
		if got, err := Detect(envOf(settings)); !errors.Is(err, ErrNone) {
			t.Errorf("%q: got %+v, %v", settings, got, err)
		}
	}
}
