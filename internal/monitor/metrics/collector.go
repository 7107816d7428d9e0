package metrics

import (
	"maps"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weft/weft/internal/base/plain"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/stats"
)

// A family is one metric, and how to read it from part of a snapshot.
type family[T any] struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(T) uint64
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("weft_"+name, help, labels, nil)
}

func railCounter(name, help string, read func(stats.Traffic) uint64) family[stats.Traffic] {
	return family[stats.Traffic]{describe(name, help, "runtime", "device", "rail", "nic"), prometheus.CounterValue, read}
}

func counter(name, help string, read func(stats.Device) uint64) family[stats.Device] {
	return family[stats.Device]{describe(name, help, "runtime", "device"), prometheus.CounterValue, read}
}

// gauge adds up a device's domains.
func gauge(name, help string, read func(stats.Domain) int) family[stats.Device] {
	return family[stats.Device]{describe(name, help, "runtime", "device"), prometheus.GaugeValue, func(d stats.Device) (sum uint64) {
		for _, domain := range d.Domains {
			sum += uint64(read(domain))
		}
		return sum
	}}
}

// catalogue is every metric. It is made with a server, so that loading weft does not pay for it.
type catalogue struct {
	info, objects *prometheus.Desc
	rails         []family[stats.Traffic]
	devices       []family[stats.Device]
}

func newCatalogue() catalogue {
	return catalogue{
		info:    describe("runtime_info", "What a runtime chose. Always 1.", "runtime", "libfabric", "provider", "protocol"),
		objects: describe("open_objects", "libfabric objects and buffers that the process has open.", "kind"),
		rails: []family[stats.Traffic]{
			railCounter("rail_sent_bytes_total", "Bytes sent on a rail, frames included.", func(t stats.Traffic) uint64 { return t.BytesSent }),
			railCounter("rail_received_bytes_total", "Bytes received on a rail, frames included.", func(t stats.Traffic) uint64 { return t.BytesReceived }),
			railCounter("rail_sent_messages_total", "Packets and bulk pieces sent on a rail.", func(t stats.Traffic) uint64 { return t.MessagesSent }),
			railCounter("rail_received_messages_total", "Packets and bulk pieces received on a rail.", func(t stats.Traffic) uint64 { return t.MessagesReceived }),
		},
		devices: []family[stats.Device]{
			counter("sent_messages_total", "The application's messages that were sent.", func(d stats.Device) uint64 { return d.Totals.MessagesSent }),
			counter("received_messages_total", "The application's messages that were received.", func(d stats.Device) uint64 { return d.Totals.MessagesReceived }),
			counter("failovers_total", "Times that traffic to a peer left a dead rail.", func(d stats.Device) uint64 { return d.Totals.Failovers }),
			counter("timeouts_total", "Peers and stalled transfers given up after the peer timeout.", func(d stats.Device) uint64 { return d.Totals.Timeouts }),
			counter("restarts_total", "Domains restarted after a failure.", func(d stats.Device) uint64 { return d.Restarts }),
			counter("resent_total", "Packets sent again.", func(d stats.Device) uint64 { return d.Totals.Resent }),
			counter("dropped_total", "Packets dropped as malformed, stale or without the secret.", func(d stats.Device) uint64 { return d.Totals.Dropped }),
			counter("heartbeats_total", "Heartbeats sent to silent peers.", func(d stats.Device) uint64 { return d.Totals.Heartbeats }),
			counter("fences_total", "Failed connections that had transfers to stop.", func(d stats.Device) uint64 { return d.Totals.Fences }),
			counter("endpoint_replacements_total", "Data endpoints replaced.", func(d stats.Device) uint64 { return d.Totals.Replacements }),
			counter("cache_hits_total", "Registrations that the cache served.", func(d stats.Device) uint64 { return d.Totals.CacheHits }),
			counter("cache_misses_total", "Registrations that the cache did not hold.", func(d stats.Device) uint64 { return d.Totals.CacheMisses }),
			gauge("domains", "Domains that are open.", func(stats.Domain) int { return 1 }),
			gauge("stuck_domains", "Domains that did not answer this scrape within a second.", oneIfStuck),
			gauge("listeners", "Listeners that are open.", func(d stats.Domain) int { return d.Listeners }),
			gauge("regions", "Memory regions that the application holds.", func(d stats.Domain) int { return d.Regions }),
			gauge("requests", "Requests that have not ended.", func(d stats.Domain) int { return d.Requests }),
		},
	}
}

func oneIfStuck(d stats.Domain) int {
	if d.Stuck {
		return 1
	}
	return 0
}

// collector turns the snapshots of a process's runtimes into metrics.
type collector struct {
	catalogue

	mu sync.Mutex
	// A runtime takes the lowest free number, so that a job which starts many in turn has few series.
	runtimes map[int]func() stats.Runtime
}

func newCollector() *collector {
	return &collector{catalogue: newCatalogue(), runtimes: make(map[int]func() stats.Runtime)}
}

func (c *collector) add(snapshot func() stats.Runtime) (number int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.runtimes[number] != nil {
		number++
	}
	c.runtimes[number] = snapshot
	return number
}

func (c *collector) remove(number int) (left int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.runtimes, number)
	return len(c.runtimes)
}

// Describe declares nothing, which the client allows of collectors whose series come and go.
func (c *collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	runtimes := maps.Clone(c.runtimes)
	c.mu.Unlock()
	var asking sync.WaitGroup
	for number, snapshot := range runtimes {
		asking.Go(func() { c.collectRuntime(out, strconv.Itoa(number), snapshot()) })
	}
	asking.Wait()
	for kind, open := range fabric.Ledger().Open {
		out <- sample(c.objects, prometheus.GaugeValue, uint64(open), fabric.Kind(kind).String())
	}
}

func (c *collector) collectRuntime(out chan<- prometheus.Metric, number string, s stats.Runtime) {
	out <- sample(c.info, prometheus.GaugeValue, 1, number, s.Libfabric, s.Provider, s.Protocol)
	for _, device := range s.Devices {
		for _, f := range c.devices {
			out <- sample(f.desc, f.kind, f.read(device), number, device.Name)
		}
		for i, rail := range device.Totals.Rails {
			for _, f := range c.rails {
				out <- sample(f.desc, f.kind, f.read(rail), number, device.Name, strconv.Itoa(i), rail.NIC)
			}
		}
	}
}

// sample makes one metric. It avoids Prometheus's Must functions, which would panic inside the host
// process.
func sample(desc *prometheus.Desc, kind prometheus.ValueType, value uint64, labels ...string) prometheus.Metric {
	for i := range labels {
		labels[i] = plain.Text(labels[i])
	}
	metric, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}
