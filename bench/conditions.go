package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// conditions say when, where and how a table was measured.
type conditions struct {
	Date      string `json:"date"`
	Rounds    int    `json:"rounds"`
	Shrink    int    `json:"shrink"`
	Processor string `json:"processor"`
	Cores     int    `json:"cores"`
	Virtual   bool   `json:"virtual"`
	Kernel    string `json:"kernel"`
	Go        string `json:"go"`
}

func conditionsNow(rounds, shrink int) conditions {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	kernel, _, _ := strings.Cut(unix.ByteSliceToString(name.Release[:]), "-")
	c := conditions{
		Date: time.Now().Format(time.DateOnly), Rounds: rounds, Shrink: shrink,
		Processor: runtime.GOARCH, Cores: runtime.NumCPU(), Kernel: kernel, Go: runtime.Version(),
	}
	cpus, _ := os.ReadFile("/proc/cpuinfo") // without it, the architecture stands for the processor
	for line := range strings.Lines(string(cpus)) {
		switch key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
		case "model name":
			c.Processor = strings.TrimSpace(value)
		case "flags":
			c.Virtual = strings.Contains(value, " hypervisor")
		}
	}
	return c
}

func (c conditions) String() string {
	machine := ""
	if c.Virtual {
		machine = " in a virtual machine"
	}
	return fmt.Sprintf("%d cores of %s%s, Linux %s, %s, %s", c.Cores, c.Processor, machine, c.Kernel, c.Go, c.Date)
}
