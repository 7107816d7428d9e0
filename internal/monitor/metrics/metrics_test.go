package metrics

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/stats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(t *testing.T, address string, rank int, device string) (served string, stop func()) {
	t.Helper()
	served, stop, err := Serve(address, rank, func() stats.Runtime {
		return stats.Runtime{Provider: "efa", Devices: []stats.Device{{Name: device, Restarts: 2,
			Totals:  stats.Totals{Failovers: 3, Rails: []stats.Traffic{{NIC: "lo", BytesSent: 5}, {NIC: "lo", BytesSent: 7}}},
			Domains: []stats.Domain{{Requests: 4, Stuck: true}, {Requests: 2}}}}}
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return served, stop
}

func scrape(t *testing.T, address string, lines ...string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page := string(must(io.ReadAll(response.Body)))
	for _, line := range lines {
		if !strings.Contains(page, "\n"+line+"\n") {
			t.Errorf("no %s in:\n%s", line, page)
		}
	}
	return page
}

func TestPage(t *testing.T) {
	address, _ := serve(t, must(launcher.FreeAddress()), 9, "d")
	page := scrape(t, address,
		`weft_rail_sent_bytes_total{device="d",nic="lo",rail="0",rank="9",runtime="0"} 5`,
		`weft_rail_sent_bytes_total{device="d",nic="lo",rail="1",rank="9",runtime="0"} 7`,
		`weft_restarts_total{device="d",rank="9",runtime="0"} 2`,
		`weft_failovers_total{device="d",rank="9",runtime="0"} 3`,
		`weft_requests{device="d",rank="9",runtime="0"} 6`,
		`weft_stuck_domains{device="d",rank="9",runtime="0"} 1`,
		`weft_open_objects{kind="endpoint",rank="9"} 0`)
	if problems := must(promlint.New(strings.NewReader(page)).Lint()); len(problems) > 0 {
		t.Error(problems)
	}
	manual := string(must(os.ReadFile("../../../docs/metrics.md")))
	for line := range strings.Lines(page) {
		if name, ok := strings.CutPrefix(line, "# TYPE "); ok && !strings.Contains(manual, "`"+strings.Fields(name)[0]+"`") {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}

func TestLabelsStayText(t *testing.T) {
	address, _ := serve(t, must(launcher.FreeAddress()), -1, "\"} 1\nx\x1b\xff")
	scrape(t, address, `weft_domains{device="\"} 1\\nx\\x1b`+"\ufffd"+`",runtime="0"} 2`)
}

func TestRuntimesShareAPortAndProcessesDoNot(t *testing.T) {
	otherRank := must(net.Listen("tcp", must(launcher.FreeAddress())))
	defer otherRank.Close()
	asked := otherRank.Addr().String()
	address, stopFirst := serve(t, asked, -1, "first")
	if shared, _ := serve(t, asked, -1, "second"); shared != address || address == asked {
		t.Errorf("asked for %s, and got %s and %s", asked, address, shared)
	}
	scrape(t, address, `weft_domains{device="first",runtime="0"} 2`, `weft_domains{device="second",runtime="1"} 2`)
	stopFirst()
	serve(t, asked, -1, "third")
	scrape(t, address, `weft_domains{device="third",runtime="0"} 2`, `weft_domains{device="second",runtime="1"} 2`)
}

func TestStopLeavesNothingDespiteSilentClients(t *testing.T) {
	asked := must(launcher.FreeAddress())
	before := len(must(os.ReadDir("/proc/self/fd")))
	address, stop := serve(t, asked, -1, "")
	var last net.Conn
	for range mostClients + 1 {
		last = must(net.Dial("tcp", address))
		defer last.Close()
	}
	if _, err := last.Read(make([]byte, 1)); err == nil {
		t.Error("one client too many was served")
	}
	stop()
	goleak.VerifyNone(t)
	if after := len(must(os.ReadDir("/proc/self/fd"))) - mostClients - 1; after > before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}
