// Package stats describes a runtime at one moment. Snapshots are plain values that share nothing
// with the engine, so they are read without any turn. Packages endpoint, supervisor and collective
// fill them in, and internal/monitor serves them. Start at [Runtime].
//
// Their JSON form is what `weft inspect --json` prints, and is kept for good.
package stats

import "time"

// Runtime is the root of the tree.
type Runtime struct {
	Host      string   `json:"host"`
	Process   int      `json:"process"`
	Libfabric string   `json:"libfabric"`
	Provider  string   `json:"provider"`
	Protocol  string   `json:"protocol"`
	Devices   []Device `json:"devices"`
}

// Device is one or more NICs, or shared memory. Its figures include domains that have ended.
type Device struct {
	Name     string   `json:"name"`
	Provider string   `json:"provider"` // the runtime's, but for shared memory
	Restarts uint64   `json:"restarts"`
	Error    string   `json:"error,omitempty"` // why it serves nobody any more
	Totals   Totals   `json:"totals"`
	Domains  []Domain `json:"domains"`
}

// Totals only grow.
type Totals struct {
	MessagesSent     uint64    `json:"messages_sent"`
	MessagesReceived uint64    `json:"messages_received"`
	Dropped          uint64    `json:"dropped"` // malformed, stale or without the secret
	Resent           uint64    `json:"resent"`
	Heartbeats       uint64    `json:"heartbeats"`
	Fences           uint64    `json:"fences"`
	Replacements     uint64    `json:"replacements"` // of data endpoints
	Failovers        uint64    `json:"failovers"`
	Timeouts         uint64    `json:"timeouts"`
	CacheHits        uint64    `json:"cache_hits"`
	CacheMisses      uint64    `json:"cache_misses"`
	Rails            []Traffic `json:"rails"`
}

// Traffic is what has crossed one rail. Its messages are the fabric's: packets
// of frames, and pieces of bulk data.
type Traffic struct {
	NIC              string `json:"nic"`
	BytesSent        uint64 `json:"bytes_sent"`
	BytesReceived    uint64 `json:"bytes_received"`
	MessagesSent     uint64 `json:"messages_sent"`
	MessagesReceived uint64 `json:"messages_received"`
}

// Add adds the totals of another domain of the same device.
func (t *Totals) Add(other Totals) {
	t.MessagesSent += other.MessagesSent
	t.MessagesReceived += other.MessagesReceived
	t.Dropped += other.Dropped
	t.Resent += other.Resent
	t.Heartbeats += other.Heartbeats
	t.Fences += other.Fences
	t.Replacements += other.Replacements
	t.Failovers += other.Failovers
	t.Timeouts += other.Timeouts
	t.CacheHits += other.CacheHits
	t.CacheMisses += other.CacheMisses
	for i, rail := range other.Rails {
		if i == len(t.Rails) {
			t.Rails = append(t.Rails, Traffic{NIC: rail.NIC})
		}
		t.Rails[i].BytesSent += rail.BytesSent
		t.Rails[i].BytesReceived += rail.BytesReceived
		t.Rails[i].MessagesSent += rail.MessagesSent
		t.Rails[i].MessagesReceived += rail.MessagesReceived
	}
}

// Domain is one domain and its endpoint.
type Domain struct {
	Incarnation string `json:"incarnation"`
	Thread      int    `json:"thread,omitempty"` // that it serves; 0: the whole process
	// Stuck says that the domain did not answer. The rest is then as it was at
	// TakenAt, and may lack the connections.
	Stuck       bool         `json:"stuck"`
	TakenAt     time.Time    `json:"taken_at"`
	Totals      Totals       `json:"totals"`
	Rails       []Rail       `json:"rails"`
	Listeners   int          `json:"listeners"`
	Regions     int          `json:"regions"`
	Requests    int          `json:"requests"`
	Peers       []Peer       `json:"peers"`
	Connections []Connection `json:"connections"`
	Events      []Event      `json:"events"`
}

// Rail is a NIC and its endpoints' addresses.
type Rail struct {
	NIC    string `json:"nic"`
	Frames string `json:"frames"`
	Data   string `json:"data"` // empty while it cannot be opened
}

// Peer is another domain that connections lead to.
type Peer struct {
	Incarnation   string   `json:"incarnation"`
	Host          string   `json:"host"`
	Process       int      `json:"process"`
	Address       string   `json:"address"`
	SilentSeconds float64  `json:"silent_seconds"` // while something waits on it
	RailsDown     []string `json:"rails_down,omitempty"`
	Gone          bool     `json:"gone"`
}

// Connection is one end of a one-way connection.
type Connection struct {
	ID      uint32 `json:"id"`
	Peer    string `json:"peer"` // its incarnation
	Sends   bool   `json:"sends"`
	State   string `json:"state"` // connecting, open, draining or failed
	Error   string `json:"error,omitempty"`
	Pending int    `json:"pending"`
	Oldest  *Wait  `json:"oldest,omitempty"`
}

// Wait is a request that has not ended, and what it waits for.
type Wait struct {
	Request string  `json:"request"` // send or receive
	Tag     uint64  `json:"tag"`
	Bytes   uint64  `json:"bytes"`
	Seconds float64 `json:"seconds"`
	Reason  string  `json:"reason"`
}

// Event is one entry of a domain's bounded record.
type Event struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}
