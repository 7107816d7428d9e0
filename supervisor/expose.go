package supervisor

import (
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/inspect"
	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/metrics"
	"github.com/weft/weft/internal/stats"
)

// expose opens the runtime to `weft inspect` and to Prometheus. A job runs without either.
func (r *Runtime) expose() {
	settings, log, rank := r.machine.settings, r.machine.log, -1
	if place, err := launcher.Detect(config.Getenv); err == nil {
		rank = place.Rank
	}
	if settings.InspectDir != "" {
		stop, err := inspect.Serve(settings.InspectDir, rank, func() stats.Runtime { return r.Snapshot(true) })
		if err != nil {
			log.Info("`weft inspect` will not see this process: " + err.Error() + "; set WEFT_INSPECT_DIR to a folder that can be written")
		} else {
			r.servers = append(r.servers, stop)
		}
	}
	if settings.Metrics != "" {
		address, stop, err := metrics.Serve(settings.Metrics, rank, func() stats.Runtime { return r.Snapshot(false) })
		if err != nil {
			log.Warn("no metrics are served: " + err.Error() + "; correct WEFT_METRICS")
		} else {
			log.Info("metrics are at http://" + address + "/metrics")
			r.servers = append(r.servers, stop)
		}
	}
}
