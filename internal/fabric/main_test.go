package fabric

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"FI_TCP_IFACE", "FI_NET_IFACE"} {
		if err := os.Setenv(name, "lo"); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		if state := Ledger(); !state.Empty() {
			fmt.Fprintln(os.Stderr, "ledger:", state)
			status = 1
		}
		os.Exit(status)
	}))
}
