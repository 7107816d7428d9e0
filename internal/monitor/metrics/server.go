// Package metrics serves the runtimes of a process to Prometheus. Every figure is read from a
// snapshot when it is scraped, so none costs anything before. Package supervisor calls [Serve].
// Read collector.go for the metrics themselves.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weft/weft/internal/stats"
)

const (
	// ports is how many ports, from the one asked for, the processes of a host share out.
	ports = 64

	mostClients    = 16
	lookupPatience = 2 * time.Second
	clientPatience = 10 * time.Second
	idlePatience   = 5 * time.Minute
)

// servers lets the runtimes of a process share a port. Its keys are the addresses asked for.
var servers = struct {
	sync.Mutex
	byAddress map[string]*server
}{byAddress: make(map[string]*server)}

type server struct {
	http      http.Server
	address   string // that it got
	collector *collector
	clients   atomic.Int32
	running   sync.WaitGroup // the server and its clients
}

// Serve serves a runtime's snapshots at the first free port from address's on,
// and returns where that is. A negative rank is none. When the last runtime's
// stop returns, nothing is left.
func Serve(address string, rank int, snapshot func() stats.Runtime) (served string, stop func(), err error) {
	servers.Lock()
	defer servers.Unlock()
	s := servers.byAddress[address]
	if s == nil {
		if s, err = start(address, rank); err != nil {
			return "", nil, err
		}
		servers.byAddress[address] = s
	}
	slot := s.collector.add(snapshot)
	return s.address, sync.OnceFunc(func() {
		servers.Lock()
		defer servers.Unlock()
		if left := s.collector.remove(slot); left == 0 {
			delete(servers.byAddress, address)
			_ = s.http.Close()
			s.running.Wait()
		}
	}), nil
}

func start(address string, rank int) (*server, error) {
	s, registry, labels := &server{collector: newCollector()}, prometheus.NewRegistry(), prometheus.Labels{}
	if rank >= 0 {
		labels["rank"] = strconv.Itoa(rank)
	}
	if err := prometheus.WrapRegistererWith(labels, registry).Register(s.collector); err != nil {
		return nil, err
	}
	listener, err := listen(address)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s.address = listener.Addr().String()
	s.http = http.Server{
		Handler: routes, ConnState: s.count,
		ReadTimeout: clientPatience, WriteTimeout: clientPatience, IdleTimeout: idlePatience,
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // the host's standard error is not ours
	}
	s.running.Go(func() { _ = s.http.Serve(listener) })
	return s, nil
}

// count keeps scrapers from using up the job's descriptors.
func (s *server) count(client net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.running.Add(1)
		if s.clients.Add(1) > mostClients {
			_ = client.Close()
		}
	case http.StateClosed:
		s.clients.Add(-1)
		s.running.Done()
	}
}

// listen gives the first rank of a host the port asked for, the second the next, and so on.
func listen(address string) (net.Listener, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	first, err := strconv.Atoi(portText)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupPatience)
	defer cancel()
	last := min(first+ports-1, math.MaxUint16)
	for port := first; port <= last; port++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
	}
	return nil, fmt.Errorf("ports %d to %d of %s are all in use", first, last, host)
}
