package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/stats"
)

const (
	// A runtime takes about a second over a domain that is stuck.
	answerPatience = 3 * time.Second
	largestAnswer  = 1 << 28
)

// Process is what one process reported. Its JSON form is kept for good.
type Process struct {
	Instance string `json:"instance"` // unique, as hosts' names and processes' numbers are not
	Host     string `json:"host"`
	PID      int    `json:"process"` // as the process itself knows it
	// OuterPID is its number where the report was made, if it is in a container.
	OuterPID int             `json:"outer_process,omitempty"`
	Rank     *int            `json:"rank,omitempty"`
	Error    string          `json:"error,omitempty"` // why a runtime gave no answer
	Runtimes []stats.Runtime `json:"runtimes"`
	stats.Collectives
}

func (p Process) String() string {
	place := fmt.Sprintf("%s, process %d", p.Host, p.PID)
	if p.OuterPID != 0 {
		place += fmt.Sprintf(", %d outside its container", p.OuterPID)
	}
	if p.Rank == nil {
		return place
	}
	return fmt.Sprintf("rank %d (%s)", *p.Rank, place)
}

// Domains yields the domains of all the process's runtimes.
func (p Process) Domains() iter.Seq[stats.Domain] {
	return func(yield func(stats.Domain) bool) {
		for _, runtime := range p.Runtimes {
			for _, device := range runtime.Devices {
				for _, domain := range device.Domains {
					if !yield(domain) {
						return
					}
				}
			}
		}
	}
}

// A call is a connection to one runtime.
type call struct {
	socketName
	conn    *net.UnixConn
	visible int // the process's number here; 0 if it has none
	answer  reply
	err     error
}

// Gather asks the process with a number, or for 0 every process, whose socket is
// below parent on this host or in its containers. It sees the user's own; root sees all.
func Gather(ctx context.Context, parent string, pid int) ([]Process, error) {
	calls, err := callAll(parent)
	for _, c := range calls {
		if c.conn != nil {
			defer c.conn.Close()
		}
	}
	if pid != 0 {
		calls = withPID(calls, pid)
	}
	if len(calls) == 0 {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	var asking sync.WaitGroup
	for _, c := range calls {
		if c.conn != nil {
			asking.Go(func() { c.ask(limited) })
		}
	}
	asking.Wait()
	return byProcess(calls), ctx.Err()
}

// folders returns each folder once, whichever processes' roots lead to it.
func folders(parent string) []string {
	roots, _ := filepath.Glob("/proc/[0-9]*/root")
	var paths []string
	seen := make(map[[2]uint64]bool)
	for _, root := range append([]string{"/"}, roots...) {
		var info unix.Stat_t
		dir := filepath.Join(root, parent)
		if unix.Stat(dir, &info) != nil || seen[[2]uint64{info.Dev, info.Ino}] {
			continue
		}
		seen[[2]uint64{info.Dev, info.Ino}] = true
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if ours, _ := filepath.Match(folderPrefix+"[0-9]*", entry.Name()); ours && entry.IsDir() {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

// callAll returns the calls that it could make, and why some folders were closed to it.
func callAll(parent string) (calls []*call, unseen error) {
	for _, path := range folders(parent) {
		if own, err := openOwnFolder(path); err == nil {
			own.sweep("")
			_ = own.Close()
		}
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			unseen = errors.Join(unseen, err)
			continue
		}
		entries, _ := file.ReadDir(0)
		for _, entry := range entries {
			if name, ours := parseSocketName(entry.Name()); ours && entry.Type() == fs.ModeSocket {
				if c := dial(folder{file}, name); !errors.Is(c.err, unix.ECONNREFUSED) && !errors.Is(c.err, unix.ENOENT) {
					calls = append(calls, c)
				}
			}
		}
		_ = file.Close()
	}
	return calls, unseen
}

// dial does not wait: the kernel takes the call even for a process that is stopped.
func dial(f folder, name socketName) *call {
	c := &call{socketName: name}
	if c.conn, c.err = net.DialUnix("unix", nil, &net.UnixAddr{Name: f.shortPath(name.String())}); c.err != nil {
		return c
	}
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				c.visible = int(peer.Pid)
			}
		})
	}
	return c
}

// withPID takes a number as ps shows it here, or failing that as a container's own.
func withPID(calls []*call, pid int) []*call {
	if slices.ContainsFunc(calls, func(c *call) bool { return c.visible == pid }) {
		return slices.DeleteFunc(calls, func(c *call) bool { return c.visible != pid })
	}
	return slices.DeleteFunc(calls, func(c *call) bool { return c.pid != pid })
}

func (c *call) ask(ctx context.Context) {
	defer record.Bind(ctx, c.conn)()
	if c.err = record.Write(c.conn, question{}); c.err == nil {
		c.answer, c.err = record.Read[reply](c.conn, largestAnswer)
	}
	if errors.Is(c.err, os.ErrDeadlineExceeded) {
		c.err = fmt.Errorf("no answer within %v: it may be stopped, frozen or in a debugger", answerPatience)
	}
}

func byProcess(calls []*call) []Process {
	slices.SortFunc(calls, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.pid, b.pid), cmp.Compare(a.instance, b.instance), cmp.Compare(a.serial, b.serial))
	})
	host, _ := os.Hostname() // stands in for the name that a silent process would give
	var processes []Process
	for i, c := range calls {
		if i == 0 || c.instance != calls[i-1].instance {
			processes = append(processes, Process{Instance: fmt.Sprintf("%016x", c.instance), Host: host, PID: c.pid, Runtimes: []stats.Runtime{}})
		}
		p := &processes[len(processes)-1]
		if c.rank >= 0 {
			p.Rank = &c.rank
		}
		if c.visible != c.pid {
			p.OuterPID = c.visible
		}
		if c.err != nil {
			p.Error = c.err.Error()
		} else {
			p.Host, p.Runtimes, p.Collectives = c.answer.Host, append(p.Runtimes, c.answer.Runtime), c.answer.Collectives
		}
	}
	return processes
}
