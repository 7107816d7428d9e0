package stats

// Collectives is what a process is doing in package collective.
type Collectives struct {
	Joins  []Join  `json:"joins,omitempty"`
	Groups []Group `json:"groups,omitempty"`
}

// Join is a call of collective.Join that waits at the rendezvous.
type Join struct {
	Job        string  `json:"job"`
	Rendezvous string  `json:"rendezvous"`
	Rank       int     `json:"rank"`
	Size       int     `json:"size"`
	Seconds    float64 `json:"seconds"`
	Reason     string  `json:"reason"` // such as "rank 3 has not joined"
}

// Group is one rank's view of a group that it has not closed.
type Group struct {
	ID      string `json:"id"` // the same on every member, and on no other job's
	Rank    int    `json:"rank"`
	JobRank int    `json:"job_rank"` // that it had in Join
	Size    int    `json:"size"`
	Calls   uint64 `json:"calls"`           // collectives that it has called or started
	Error   string `json:"error,omitempty"` // why the group has failed
	Oldest  *Call  `json:"oldest,omitempty"`
}

// Call is a collective that has not ended.
type Call struct {
	Name      string  `json:"name"`                // such as AllReduce
	Arguments string  `json:"arguments,omitempty"` // such as "of 4 float32 with Sum"
	Seconds   float64 `json:"seconds"`
}
