package fabric

import (
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"FI_TCP_IFACE": "lo", "FI_NET_IFACE": "lo"} {
		if err := os.Setenv(name, value); err != nil {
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
