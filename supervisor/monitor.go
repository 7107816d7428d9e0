package supervisor

import (
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/monitor/metrics"
	"github.com/weft/weft/internal/stats"
)

// startMonitoring serves the runtime to `weft inspect` and to Prometheus. A failure is only
// logged, since a job can run without either.
func (r *Runtime) startMonitoring() {
	settings, log := r.machine.settings, r.machine.log
	if place, err := launcher.Detect(config.Getenv); err == nil {
		r.rank = place.Rank
	}
	if settings.InspectDir != "" {
		stop, err := inspect.Serve(settings.InspectDir, r.rank, func() stats.Runtime { return r.Snapshot(true) })
		if err != nil {
			log.Info("`weft inspect` will not see this process: " + err.Error() + "; set WEFT_INSPECT_DIR to a folder that can be written")
		} else {
			r.servers = append(r.servers, stop)
		}
	}
	if settings.Metrics != "" {
		address, err := r.serveMetrics(func() stats.Runtime { return r.snapshotOf(r.numbered(), false) })
		if err != nil {
			log.Warn("no metrics are served: " + err.Error() + "; correct WEFT_METRICS")
		} else {
			log.Info("metrics are at http://" + address + "/metrics")
			r.servesMetrics = true
		}
	}
}

// serveMetrics is called with mu held, or before the runtime is shared.
func (r *Runtime) serveMetrics(snapshot func() stats.Runtime) (address string, err error) {
	address, stop, err := metrics.Serve(r.machine.settings.Metrics, r.rank, snapshot)
	if err == nil {
		r.servers = append(r.servers, stop)
	}
	return address, err
}
