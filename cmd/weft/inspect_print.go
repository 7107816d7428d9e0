package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weft/weft/cmd/weft/internal/hang"
	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

// mostNamed is how many holdups, and processes of one, are spelt out.
const mostNamed = 8

func (f inspectFlags) print(out io.Writer, report hang.Report) error {
	if len(report.Processes) == 1 || f.verbose {
		for _, p := range report.Processes {
			f.processTree(p).print(out, "", "")
			sayf(out, "")
		}
	} else {
		rows := [][]string{{"RANK", "HOST", "PROCESS", "CONNECTIONS", "PENDING", "OLDEST REQUEST"}}
		for _, p := range report.Processes {
			rows = append(rows, summarize(p))
		}
		if err := printTable(out, rows); err != nil {
			return err
		}
		sayf(out, "")
	}
	if len(report.Holdups) == 0 {
		sayf(out, "No wait for another process has lasted %v.", f.atLeast)
	}
	for i, holdup := range report.Holdups {
		if i == mostNamed && !f.verbose {
			sayf(out, "--verbose shows %d more.", len(report.Holdups)-i)
			break
		}
		sayf(out, "%s", explain(holdup))
	}
	return nil
}

func summarize(p inspect.Process) []string {
	rank, connections, pending, longest, state := "-", 0, 0, -1.0, "-"
	if p.Rank != nil {
		rank = fmt.Sprint(*p.Rank)
	}
	stuck := false
	for domain := range p.Domains() {
		stuck = stuck || domain.Stuck
		peers := make(map[string]stats.Peer)
		for _, peer := range domain.Peers {
			peers[peer.Incarnation] = peer
		}
		for _, c := range domain.Connections {
			connections, pending = connections+1, pending+c.Pending
			if peer := peers[c.Peer]; c.Oldest != nil && c.Oldest.Seconds > longest {
				longest, state = c.Oldest.Seconds, fmt.Sprintf("%s (%s, process %d)", describeWait(c.Oldest), peer.Host, peer.Process)
			}
		}
	}
	// A collective explains the requests that it has posted, so it is shown in their place.
	longest = -1
	for _, g := range p.Groups {
		if g.Oldest != nil && g.Oldest.Seconds > longest {
			longest, state = g.Oldest.Seconds, describeCall(g)
		}
	}
	if len(p.Joins) > 0 {
		state = describeJoin(p.Joins[0])
	}
	if stuck {
		state = "a domain is stuck"
	} else if p.Error != "" {
		state = p.Error
	}
	return []string{rank, p.Host, fmt.Sprint(p.PID), fmt.Sprint(connections), fmt.Sprint(pending), state}
}

func explain(h hang.Holdup) string {
	if h.Summary != "" {
		return fmt.Sprintf("Holdup: %s, with %s waiting for %.1f s.", h.Summary, counted(h.Waiting, "rank"), h.Seconds)
	}
	var names []string
	for _, p := range h.Processes[:min(len(h.Processes), mostNamed)] {
		names = append(names, p.String())
	}
	if more := len(h.Processes) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	why := map[string]string{
		hang.CauseIdle:       "It waits for nobody, and has not posted its part: look at its stack.",
		hang.CauseStuck:      "One of its domains is stuck: look at its threads' stacks, and at dmesg.",
		hang.CauseSilent:     "It does not answer: it may be stopped, frozen or in a debugger.",
		hang.CauseUnreported: "No report covers it: inspect that process next, if it is alive.",
		hang.CauseCycle:      "They wait for each other: their calls do not match, or a transfer between them is slow.",
		hang.CauseLink:       "They wait for each other, and one does not hear its peer: check the links between them.",
	}[h.Cause]
	who := strings.Join(names, "; ")
	if h.Waiting == 0 {
		return fmt.Sprintf("Holdup: %s. %s", who, why)
	}
	return fmt.Sprintf("Holdup: %s, with %s waiting for %.1f s. %s", who, counted(h.Waiting, "other"), h.Seconds, why)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func describeWait(w *stats.Wait) string {
	return fmt.Sprintf("%s of %s with tag %d, for %.1f s: %s", w.Request, formatSize(w.Bytes), w.Tag, w.Seconds, w.Reason)
}

func describeJoin(j stats.Join) string {
	return fmt.Sprintf("Join as rank %d of %d at %s, for %.1f s: %s", j.Rank, j.Size, j.Rendezvous, j.Seconds, j.Reason)
}

// describeCall needs a group that has a call under way.
func describeCall(g stats.Group) string {
	return fmt.Sprintf("%s on group %.6s, for %.1f s", strings.TrimSpace(g.Oldest.Name+" "+g.Oldest.Arguments), g.ID, g.Oldest.Seconds)
}

type tree struct {
	text     string
	branches []*tree
}

func (t *tree) addf(format string, args ...any) *tree {
	branch := &tree{text: fmt.Sprintf(format, args...)}
	t.branches = append(t.branches, branch)
	return branch
}

func (t *tree) print(out io.Writer, lead, indent string) {
	sayf(out, "%s%s", lead, t.text)
	for i, branch := range t.branches {
		if i < len(t.branches)-1 {
			branch.print(out, indent+"├─ ", indent+"│  ")
		} else {
			branch.print(out, indent+"└─ ", indent+"   ")
		}
	}
}

func (f inspectFlags) processTree(p inspect.Process) *tree {
	root := &tree{text: p.String()}
	if p.Error != "" {
		root.addf("%s", p.Error)
	}
	for _, j := range p.Joins {
		root.addf("%s", describeJoin(j))
	}
	for _, g := range p.Groups {
		group := root.addf("group %.6s: rank %d of %d, %s so far", g.ID, g.Rank, g.Size, counted(int(g.Calls), "collective"))
		if g.Oldest != nil {
			group.addf("%s", describeCall(g))
		}
		if g.Error != "" {
			group.addf("FAILED: %s", g.Error)
		}
	}
	for _, r := range p.Runtimes {
		runtime := root.addf("runtime: libfabric %s, provider %s, protocol %s", r.Libfabric, r.Provider, r.Protocol)
		for _, d := range r.Devices {
			name := d.Name
			if d.Provider != "" && d.Provider != r.Provider {
				name += ", provider " + d.Provider
			}
			device := runtime.addf("device %s: %d messages sent, %d received; %s, %s, %s", name, d.Totals.MessagesSent, d.Totals.MessagesReceived,
				counted(int(d.Totals.Failovers), "failover"), counted(int(d.Totals.Timeouts), "timeout"), counted(int(d.Restarts), "restart"))
			if d.Error != "" {
				device.addf("FAILED: %s", d.Error)
			}
			for _, domain := range d.Domains {
				f.addDomain(device, domain)
			}
		}
	}
	return root
}

func (f inspectFlags) addDomain(device *tree, d stats.Domain) {
	domain := device.addf("domain %s", d.Incarnation)
	if d.Thread != 0 {
		domain.text += fmt.Sprintf(" of thread %d", d.Thread)
	}
	if d.Stuck {
		domain.text += ": STUCK, and shown as it was at " + d.TakenAt.Format(time.TimeOnly)
	}
	endpoint := domain.addf("endpoint: %s, %s, %s", counted(d.Listeners, "listener"), counted(d.Regions, "region"), counted(d.Requests, "request"))
	for i, r := range d.Rails {
		rail := endpoint.addf("rail %s: frames at %s, data at %s", r.NIC, r.Frames, orDash(r.Data))
		if i < len(d.Totals.Rails) {
			rail.text += fmt.Sprintf("; %.1f MB sent, %.1f MB received", float64(d.Totals.Rails[i].BytesSent)/1e6, float64(d.Totals.Rails[i].BytesReceived)/1e6)
		}
	}
	connections := make(map[string][]stats.Connection)
	for _, c := range d.Connections {
		connections[c.Peer] = append(connections[c.Peer], c)
	}
	for _, p := range d.Peers {
		f.addPeer(endpoint, p, connections[p.Incarnation])
	}
	if f.verbose || d.Stuck {
		for _, event := range d.Events {
			domain.addf("%s %s", event.Time.Format("15:04:05.000"), event.Text)
		}
	}
}

func (f inspectFlags) addPeer(endpoint *tree, p stats.Peer, connections []stats.Connection) {
	peer := endpoint.addf("peer %s, process %d, at %s", p.Host, p.Process, p.Address)
	if p.Gone {
		peer.text += ": GONE"
	} else if p.SilentSeconds >= 1 {
		peer.text += fmt.Sprintf(": silent for %.1f s", p.SilentSeconds)
	}
	if len(p.RailsDown) > 0 {
		peer.text += "; DOWN on " + strings.Join(p.RailsDown, ", ")
	}
	idle := 0
	for _, c := range connections {
		if c.State == "open" && c.Pending == 0 && !f.verbose {
			idle++
			continue
		}
		direction := "from"
		if c.Sends {
			direction = "to"
		}
		connection := peer.addf("connection %d %s it: %s, %d pending", c.ID, direction, c.State, c.Pending)
		if c.Oldest != nil {
			connection.addf("%s", describeWait(c.Oldest))
		}
		if c.Error != "" {
			connection.addf("%s", c.Error)
		}
	}
	if idle > 0 {
		peer.addf("%s", counted(idle, "idle connection"))
	}
}
