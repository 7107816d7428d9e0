// Package rendezvous lets the ranks of a job learn each other's addresses.
// Rank 0 serves the meeting; the others keep dialling until it is there.
//
// rendezvous.go has the records and a guest's part, search.go how a guest finds
// rank 0, and host.go the part of rank 0.
package rendezvous

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/plain"
	"github.com/weft/weft/internal/record"
)

// MaxRanks is the most ranks in one job.
const MaxRanks = 1 << 18

// TableLimit is the size of the largest record that lists ranks.
const TableLimit = 256 * MaxRanks

// Member is a rank as the others know it.
type Member struct {
	Host    record.Text
	PID     int
	Address record.Text // where it listens
}

func (m Member) String() string { return fmt.Sprintf("%s, process %d", m.Host, m.PID) }

// Table is the outcome of a meeting.
type Table struct {
	Secret  string // known only to those who met
	Members []Member
}

// welcome is the first record, from rank 0. A guest says nothing before it, so
// that it never writes to some other service that holds the port.
type welcome struct{ Job record.Text }

// arrival is the one record that a rank sends.
type arrival struct {
	Job        record.Text
	Rank, Size int
	Member     Member
}

// notice is a record from rank 0. Those that have neither Table nor Error
// report progress, so that a rank which gives up can say who was missing.
type notice struct {
	Table   *Table      `json:",omitempty"`
	Error   record.Text `json:",omitempty"`
	Missing record.Text `json:",omitempty"`
}

// objection is rank 0's reason for turning a rank away, or for ending the meeting.
type objection struct{ text record.Text }

func (o *objection) Error() string { return "rank 0 says: " + string(o.text) }

// Meet waits until every rank has come, or ctx ends. It returns their table and
// the listener that the table gives for this rank.
func Meet(ctx context.Context, place launcher.Place) (Table, net.Listener, error) {
	if place.Size < 1 || place.Size > MaxRanks || place.Rank < 0 || place.Rank >= place.Size {
		return Table{}, nil, fmt.Errorf("there is no rank %d of %d: a job has 1 to %d ranks, counted from 0", place.Rank, place.Size, MaxRanks)
	}
	if place.Rendezvous == "" {
		return Table{}, nil, fmt.Errorf("nothing says where rank 0 is: set %s=host:port", launcher.RendezvousVariable)
	}
	address, err := config.ParseAddress(place.Rendezvous)
	if err != nil {
		return Table{}, nil, fmt.Errorf("the rendezvous %q is not host:port", place.Rendezvous)
	}
	// The name is compared with what guests send, which is escaped on arrival.
	place.Rendezvous, place.Job = address, plain.Text(plain.Value(place.Job))
	if place.Rank == 0 {
		return serve(ctx, place)
	}
	return visit(ctx, place)
}

// Self describes this process, listening at address.
func Self(address string) Member {
	host, _ := os.Hostname() // only for messages
	return Member{Host: record.Text(host), PID: os.Getpid(), Address: record.Text(address)}
}

func visit(ctx context.Context, place launcher.Place) (Table, net.Listener, error) {
	conn, err := search(ctx, place)
	if err != nil {
		return Table{}, nil, err
	}
	defer conn.Close()
	defer record.Bind(ctx, conn)()

	// The address that reaches rank 0 is the likeliest to reach the others.
	local, _, _ := net.SplitHostPort(conn.LocalAddr().String())
	if onEveryInterface(place) {
		local = ""
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(local, "0"))
	if err != nil {
		return Table{}, nil, err
	}
	table, err := await(ctx, conn, arrival{record.Text(place.Job), place.Rank, place.Size, Self(at(conn.LocalAddr(), listener))})
	if err != nil {
		_ = listener.Close()
		return Table{}, nil, err
	}
	// Ranks on rank 0's host may know it only as loopback, which is no use elsewhere.
	for i, m := range table.Members {
		host, port, _ := net.SplitHostPort(string(m.Address))
		if i == 0 || net.ParseIP(host).IsLoopback() {
			host, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
			table.Members[i].Address = record.Text(net.JoinHostPort(host, port))
		}
	}
	return table, listener, nil
}

func await(ctx context.Context, conn net.Conn, self arrival) (Table, error) {
	err := record.Write(conn, self)
	missing := record.Text("rank 0")
	for err == nil {
		var n notice
		switch n, err = record.Read[notice](conn, TableLimit); {
		case n.Error != "":
			return Table{}, &objection{n.Error}
		case n.Table != nil && len(n.Table.Members) != self.Size:
			err = record.ErrForeign
		case n.Table != nil:
			return *n.Table, nil
		case n.Missing != "":
			missing = n.Missing
		}
	}
	if ctx.Err() != nil {
		return Table{}, fmt.Errorf("%s never came: %w", missing, record.Ended(ctx))
	}
	return Table{}, fmt.Errorf("lost rank 0 while waiting for %s: %w", missing, err)
}

// onEveryInterface tells whether a meeting may involve addresses that its place
// does not show. A name may resolve late, or differently on each host.
func onEveryInterface(place launcher.Place) bool {
	return slices.ContainsFunc(hostsOf(place), func(host string) bool {
		return !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback()
	})
}

// at joins an address's host with a listener's port.
func at(address net.Addr, l net.Listener) string {
	host, _, _ := net.SplitHostPort(address.String())
	_, port, _ := net.SplitHostPort(l.Addr().String())
	return net.JoinHostPort(host, port)
}
