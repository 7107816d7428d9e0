package endpoint_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

const mebibyte = 1 << 20

func TestFailedDataEndpointIsReplaced(t *testing.T) {
	eachProtocol(t, func(r *rig) {
		a, b := r.start(), r.start()
		out, in := r.connect(a, b, 0, 16*mebibyte)
		for _, failing := range []*end{out, in, in, out} {
			before := a.Snapshot(false).Devices[0].Totals.Replacements + b.Snapshot(false).Devices[0].Totals.Replacements
			r.transfer(out, in, 16*mebibyte, failing.FailData)
			r.eventually("a replacement", func() bool {
				return a.Snapshot(false).Devices[0].Totals.Replacements+b.Snapshot(false).Devices[0].Totals.Replacements > before
			})
		}
	})
}

func TestFailedDomainIsRestarted(t *testing.T) {
	for name, strike := range map[string]func(victim, bystander *end){
		"panic in a turn":       func(victim, _ *end) { victim.Engine().Do(func() { panic("sabotage") }) },
		"panic in the endpoint": func(victim, _ *end) { victim.PanicEndpoint() },
		"panic in a connection": func(_, bystander *end) { bystander.PanicOnClose(); bystander.Close() },
		"failure of the domain": func(victim, _ *end) { victim.FailDomain(errors.New("sabotage")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := r.start(), r.start()
			out, in := r.connect(a, b, 0, mebibyte)
			back, farBack := r.connect(b, a, 0, mebibyte)
			_, bystander := r.connect(a, b, 0, mebibyte)
			r.transfer(out, in, mebibyte, nil)
			in.post(flow.Recv, in.memory, in.region)
			farBack.post(flow.Recv, farBack.memory, farBack.region)
			strike(in, bystander)
			if r.wait(in) == 0 || in.Err() == nil || r.wait(farBack) != wire.PeerClosed {
				t.Fatalf("at the failed end: %v; at its peer: %v", in.Err(), farBack.Err())
			}
			if back.post(flow.Send, back.memory, back.region); r.wait(back) == 0 {
				t.Error("a send on a failed domain succeeded")
			}
			out, in = r.connect(a, b, 0, mebibyte)
			r.transfer(out, in, mebibyte, nil)
			r.eventually("the restart is counted", func() bool { return b.Snapshot(false).Devices[0].Restarts == 1 })
		})
	}
}

// The owner frees its memory next, so a domain that is still failing must be waited for.
func TestReleaseOutlastsAFailingDomain(t *testing.T) {
	r := newRig(t)
	a, b := r.start(), r.start()
	for range 5 {
		_, in := r.connect(a, b, 0, mebibyte)
		in.post(flow.Recv, in.memory, in.region)
		in.Engine().Do(func() { panic("sabotage") })
		in.ReleaseOwner()
		if done, _ := in.request.Result(); !done {
			t.Fatal("a request is pending after its owner's release")
		}
	}
}

// Until the transport has closed, a NIC can still write into the request's buffer.
func TestFailedDomainEndsRequestsOnlyAfterItsTransport(t *testing.T) {
	r := newRig(t)
	_, in := r.connect(r.start(), r.start(), 0, mebibyte)
	in.post(flow.Recv, in.memory, in.region)
	endedEarly := make(chan bool, 1)
	in.AfterTransportCloses(func() {
		done, _ := in.request.Result()
		endedEarly <- done
	})
	in.Engine().Do(func() { panic("sabotage") })
	if r.wait(in); <-endedEarly {
		t.Error("a receive ended while its transport was open")
	}
}

func TestClosedConnectionsAreForgotten(t *testing.T) {
	r := newRig(t)
	out, in := r.connect(r.start(), r.start(), 0, mebibyte)
	for _, closed := range []*end{out, in} {
		closed.Close()
		state := closed.DropFlow()
		r.eventually("the domain lets go of it", func() bool { runtime.GC(); return state.Value() == nil })
	}
}

func TestFailedConnectionActorStaysSmall(t *testing.T) {
	r := newRig(t)
	a, b := r.start(), r.start()
	out, in := r.connect(a, b, 0, mebibyte)
	_, victim := r.connect(a, b, 0, mebibyte)
	victim.post(flow.Recv, victim.memory, victim.region)
	victim.FailActor(errors.New("sabotage"))
	if failure := r.wait(victim); failure != wire.Internal || !strings.Contains(victim.Err().Error(), "sabotage") {
		t.Errorf("kind %d: %v", failure, victim.Err())
	}
	r.transfer(out, in, mebibyte, nil)
}

func TestFailedListenerRestartsItsDomain(t *testing.T) {
	r := newRig(t)
	rt := r.start()
	l, err := rt.Listen(0, 0)
	r.ok(err)
	l.FailActor(errors.New("sabotage"))
	r.eventually("the restart is counted", func() bool { return rt.Snapshot(false).Devices[0].Restarts == 1 })
	if _, err := l.Accept(); err == nil || !strings.Contains(err.Error(), "sabotage") {
		t.Errorf("got %v", err)
	}
	out, in := r.connect(rt, rt, 0, mebibyte)
	r.transfer(out, in, mebibyte, nil)
}

func TestDeviceGivesUpAndOthersGoOn(t *testing.T) {
	r := newRig(t)
	r.settings.Rails = [][]string{{"lo"}, {"lo"}}
	rt := r.start()
	out, in := r.connect(rt, rt, 1, mebibyte)
	const restarts = 5
	for range restarts + 1 {
		victim, _ := r.connect(rt, rt, 0, mebibyte)
		victim.Engine().Do(func() { panic("sabotage") })
	}
	if _, err := rt.Listen(0, 0); kindOf(err) != wire.Internal || !strings.Contains(err.Error(), "failed too often") {
		t.Errorf("got %v", err)
	}
	if devices := rt.Snapshot(false).Devices; devices[0].Restarts != restarts || devices[0].Error == "" || devices[1].Error != "" {
		t.Errorf("got %+v", devices)
	}
	r.transfer(out, in, mebibyte, nil)
}

func TestThreadsDomainEndsWithItsLastUser(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := newRig(t)
	r.settings.Scope = config.ScopeThread
	rt := r.start()
	for range 3 {
		out, in := r.connect(rt, rt, 0, mebibyte)
		r.transfer(out, in, mebibyte, nil)
		out.region.Release()
		out.Close()
		in.Close()
		if len(rt.Snapshot(false).Devices[0].Domains) != 1 {
			t.Fatal("the domain ended with a region still held")
		}
		in.region.Release()
		r.eventually("the domain ends", func() bool { return fabric.Ledger().Open[fabric.KindFabric] == 0 })
	}
}

func TestStuckDomainIsStillDescribed(t *testing.T) {
	r := newRig(t)
	rt := r.start()
	_, in := r.connect(rt, rt, 0, mebibyte)
	in.post(flow.Recv, in.memory, in.region)
	described := rt.Snapshot(true).Devices[0].Domains[0]
	in.Engine().Do(func() {
		if stuck := rt.Snapshot(true).Devices[0].Domains[0]; !stuck.Stuck || stuck.Incarnation != described.Incarnation {
			t.Errorf("got %+v", stuck)
		}
	})
	r.eventually("the waiting receive shows", func() bool {
		for _, c := range rt.Snapshot(true).Devices[0].Domains[0].Connections {
			if c.Oldest != nil && c.Oldest.Reason == "the peer has not posted its send" {
				return true
			}
		}
		return false
	})
}
