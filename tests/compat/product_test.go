package compat

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/monitor/metrics"
	"github.com/weft/weft/internal/stats"
)

func weft(args ...string) []byte {
	cmd := exec.Command(filepath.Join(*built, "weft"), args...)
	cmd.Env = []string{"LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}
	return must(cmd.Output())
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1)
}

// flags reads the help of a command, and of those below it.
func flags(path ...string) []string {
	name := strings.Join(slices.Concat([]string{"command weft"}, path), " ")
	above, own, _ := strings.Cut(string(weft(append(path, "--help")...)), "\nFlags:\n")
	lines := []string{name}
	for _, flag := range matches(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S)?`, own) {
		value := ""
		if flag[3] != "" {
			value = " VALUE"
		}
		lines = append(lines, name+" "+flag[2]+value)
		if flag[1] != "" {
			lines = append(lines, name+" "+flag[1]+value)
		}
	}
	_, below, _ := strings.Cut(above, "\nAvailable Commands:\n")
	for _, sub := range matches(`(?m)^  (\S+)`, below) {
		lines = append(lines, flags(slices.Concat(path, sub[1:])...)...)
	}
	return lines
}

// settings lists the names, and the words of those that are a choice. A test in
// internal/config holds the page, from which the words come, to the code.
func settings() (lines []string) {
	var entries []struct{ Name string }
	must(0, json.Unmarshal(weft("env", "--json"), &entries))
	for _, entry := range entries {
		lines = append(lines, "setting "+entry.Name)
	}
	const choice = `\w+(?:, \w+)+ or \w+`
	page := string(must(os.ReadFile("../../docs/settings.md")))
	for _, row := range matches("(?m)^\\| `(\\w+)` \\|[^|]*\\| ("+choice+"(?:; "+choice+")?) \\|", page) {
		for _, word := range matches(`\w+`, strings.ReplaceAll(row[2], " or ", " ")) {
			lines = append(lines, "setting "+row[1]+"="+word[0])
		}
	}
	return lines
}

// metricSeries scrapes a runtime that has one of everything.
func metricSeries(t *testing.T) (lines []string) {
	address, stop, err := metrics.Serve(must(launcher.FreeAddress()), 0, func() stats.Runtime {
		device := stats.Device{Name: "d", Domains: []stats.Domain{{}}, Totals: stats.Totals{Rails: []stats.Traffic{{NIC: "n"}}}}
		return stats.Runtime{Devices: []stats.Device{device}}
	})
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page := string(must(io.ReadAll(response.Body)))
	for _, metric := range matches(`(?m)^# TYPE (weft_\w+ \w+)`, page) {
		lines = append(lines, "metric "+metric[1])
	}
	for _, series := range matches(`(?m)^(weft_\w+)\{(.*)\}`, page) {
		for _, label := range matches(`(\w+)="(\w*)"`, series[2]) {
			if label[1] == "kind" { // the one label whose values are weft's own words
				label[1] += "=" + label[2]
			}
			lines = append(lines, fmt.Sprintf("metric %s{%s}", series[1], label[1]))
		}
	}
	return lines
}

// cSymbols has the sizes of the plugin's tables too. The core's is private to one build.
func cSymbols() (lines []string) {
	for _, file := range []string{"libnccl-net-weft.so", "libweft-core.so"} {
		library := must(elf.Open(filepath.Join(*built, file)))
		for _, symbol := range must(library.DynamicSymbols()) {
			if symbol.Section == elf.SHN_UNDEF || elf.ST_BIND(symbol.Info) == elf.STB_LOCAL {
				continue
			}
			line := "symbol " + file + " " + symbol.Name
			if strings.HasPrefix(symbol.Name, "nccl") {
				line += fmt.Sprintf(", %d bytes", symbol.Size)
			}
			lines = append(lines, line)
		}
		must(0, library.Close())
	}
	return lines
}
