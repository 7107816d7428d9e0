// Package rendezvous lets the ranks of a job learn each other's addresses, and
// lets later processes find the job. Package collective and the command call it.
//
// Everything happens at a door: a TCP listener at the job's rendezvous. Every rank
// waits there as a guest, rank 0 too. When all of them are waiting, they have met.
// Members keep the door open afterwards, and a group that wants to grow watches
// who waits there. A door knows nothing but its connections, so it does not
// matter which process has it, and any on the right host can open it again.
//
// Read rendezvous.go first, for the records. desk.go is one process's part, guest.go and watch.go
// are the two sides that call, search.go is how they find doors, and door.go is the side that
// answers. call.go is how ranks reach each other afterwards.
package rendezvous

import "github.com/weft/weft/internal/base/record"

// MaxRanks is the most ranks in one job.
const MaxRanks = 1 << 18

// TableLimit is the size of the largest record that lists ranks.
const TableLimit = 1024 * MaxRanks

// A Table is what lets a guest in: the outcome of a meeting, or a group that has grown.
type Table struct {
	Secret  string // known only to those who met
	Members []Member

	Group     string `json:",omitempty"` // the name of the group that has grown
	Newcomers int    `json:",omitempty"` // how many of its last members are new
}

// welcome is the first record, from the door. A caller says nothing before it, so that it never
// writes to some other service that has the port.
type welcome struct {
	Job     record.Text
	Door    record.Text // random, since one door may have many addresses
	Machine record.Text
}

// arrival is a caller's first record. A watcher follows it with tables.
type arrival struct {
	Job    record.Text
	Member Member
	Size   int

	Watcher bool `json:",omitempty"` // it is no guest, but speaks for a running group
	// Convenes marks rank 0 at the one door where its meeting is to take place.
	Convenes bool `json:",omitempty"`
	// Late says that the guest has heard, at some door, that the job is running.
	Late bool `json:",omitempty"`
	// Again says that the guest's process has been a member of the job before.
	Again bool `json:",omitempty"`
}

// notice is a record from the door. A guest's last has a Table or an Error, and
// those before report progress, so that one which gives up can say who was missing.
type notice struct {
	Table *Table      `json:",omitempty"`
	Error record.Text `json:",omitempty"`
	progress
	Waiting []Member `json:",omitempty"` // for a watcher
}

type progress struct {
	Missing  record.Text `json:",omitempty"`
	Stranger record.Text `json:",omitempty"` // a hint that names another job, or its latest rank
	Convened bool        `json:",omitempty"` // rank 0 has convened the meeting at this door
	Running  bool        `json:",omitempty"`
}
