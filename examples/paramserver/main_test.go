package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

func TestMain(m *testing.M) { jobtest.Main(m, main) }

func TestClientsJoinDieAndReturn(t *testing.T) {
	env := []string{"WEFT_PEER_TIMEOUT=2s"}
	server := jobtest.Start(t, env, "-listen", "127.0.0.1:0")
	address := strings.TrimPrefix(server.Await("listening on "), "listening on ")
	client := func(name, steps string) *process.Process {
		return jobtest.Start(t, env, "-dial", address, "-name", name, "-steps", steps)
	}

	doomed := client("alpha", "-1")
	doomed.Await("alpha has made 100 steps")
	doomed.Kill()
	client("beta", "20").Exits(0)
	server.Await(`"alpha" is lost`)

	returned := client("alpha", "10")
	var before int
	if _, err := fmt.Sscanf(returned.Await("alpha has made"), "alpha has made %d", &before); err != nil || before < 100 {
		t.Fatalf("alpha resumed at step %d: %v", before, err)
	}
	returned.Exits(0)
	server.Await(`"alpha" has left`)

	if err := server.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	server.Await(fmt.Sprintf("steps map[alpha:%d beta:20], first parameter 1.000", before+10))
	server.Exits(0)
}
