package measure

import "slices"

// The states of a link.
const (
	Sound = "ok"
	Slow  = "slow"
	Dead  = "dead"
)

// A Suspect is a NIC all of whose links are slow or dead.
type Suspect struct {
	Rank int `json:"rank"`
	Rail int `json:"rail"`
}

// bandwidth returns the bytes per second of the link's slower direction.
func (l Link) bandwidth() float64 { return min(l.Forward, l.Backward) }

// keepBest takes in a second measurement, and leaves the link to be judged again.
func (l *Link) keepBest(again Link) {
	if again.State == Sound {
		l.State, l.LatencyMicros = Sound, min(l.LatencyMicros, again.LatencyMicros)
		l.Forward, l.Backward = max(l.Forward, again.Forward), max(l.Backward, again.Backward)
	}
}

// Typical returns the bandwidth and the latency that only a quarter of the live links beat. The
// median would not do: it is a bad link's as soon as one host of three or four is bad.
func (m *Matrix) Typical() (bandwidth, latency float64) {
	var bandwidths, latencies []float64
	for _, l := range m.Links {
		if l.State != Dead {
			bandwidths, latencies = append(bandwidths, l.bandwidth()), append(latencies, l.LatencyMicros)
		}
	}
	if len(bandwidths) == 0 {
		return 0, 0
	}
	slices.Sort(bandwidths)
	slices.Sort(latencies)
	quarter := len(bandwidths) / 4
	return bandwidths[len(bandwidths)-1-quarter], latencies[quarter]
}

// judge marks the links whose bandwidth is worse than is typical by a factor, or
// whose latency is by its square, as that grows with each switch. It then names the suspects.
func (m *Matrix) judge(tolerance float64) {
	bandwidth, latency := m.Typical()
	bad, badOnRail := make(map[Suspect]int), make(map[int]int)
	rails := 0
	for i := range m.Links {
		l := &m.Links[i]
		if l.State == Sound && (l.bandwidth()*tolerance < bandwidth || l.LatencyMicros > latency*tolerance*tolerance) {
			l.State = Slow
		}
		if rails = max(rails, l.Rail+1); l.State != Sound {
			bad[Suspect{l.From, l.Rail}]++
			bad[Suspect{l.To, l.Rail}]++
			badOnRail[l.Rail]++
		}
	}
	m.Suspects = []Suspect{}
	peers := len(m.Hosts) - 1
	for _, host := range m.Hosts {
		for rail := range rails {
			// Where no link of a rail is sound, nothing tells its hosts apart.
			if nic := (Suspect{host.Rank, rail}); bad[nic] == peers && badOnRail[rail] < len(m.Hosts)*peers/2 {
				m.Suspects = append(m.Suspects, nic)
			}
		}
	}
}
