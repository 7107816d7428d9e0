package fabric

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/tests/strict"
)

// The tests named TestPreloaded... need the strict fabric in their process, so
// TestUnderTheStrictFabric runs this binary again for them.

func TestUnderTheStrictFabric(t *testing.T) {
	if strict.Preloaded() || providerIsChosen() || strings.HasPrefix(os.Getenv("WEFT_TEST_API"), "1.") {
		t.Skip("this runs over the system's libfabric and over 2.6")
	}
	library := strict.Build(t)
	run := func(t *testing.T, pattern, settings string) (string, error) {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+pattern, "-test.skip=OtherReleases|Headers|Dies|NewestCommon")
		child.Env = slices.Concat(os.Environ(), []string{"LD_PRELOAD=" + library, "GORACE=atexit_sleep_ms=0"}, strings.Fields(settings))
		out, err := child.CombinedOutput()
		return string(out), err
	}
	for _, c := range []struct{ pattern, settings string }{
		{"Preloaded", ""},
		{".", "STRICT_PROFILE=efa STRICT_GPU=1"},
		{".", "STRICT_PROFILE=efa-direct STRICT_GPU=1"},
		{".", "STRICT_PROFILE=cxi STRICT_GPU=1"},
		{".", "STRICT_PROFILE=cramped STRICT_GPU=1"},
		{"RollsBack", "STRICT_PROFILE=verbs"},
		{"Traits|Writes", "STRICT_PROFILE=cxi FI_CXI_ENABLE_WRITEDATA=1"},
		{"Traits|Writes|Descriptor", "STRICT_PROFILE=efa-direct STRICT_LACKS=order-128,wait-fd,hmem"},
		{"Traits|Device", "STRICT_PROFILE=efa STRICT_GPU=1 STRICT_LACKS=cuda-free-path"},
	} {
		t.Run(c.settings, func(t *testing.T) {
			if out, err := run(t, c.pattern, c.settings); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
	if os.Getenv("WEFT_TEST_API") != "" {
		return // the rules are the same over every release
	}
	for rule := range misdeeds {
		t.Run(rule, func(t *testing.T) {
			out, err := run(t, "PreloadedMisdeed", "STRICT_PROFILE=cramped WEFT_TEST_MISDEED="+strings.ReplaceAll(rule, " ", "_"))
			if first, _, _ := strings.Cut(out, "\n"); err == nil || !strings.Contains(first, "VIOLATION") || !strings.Contains(first, rule) {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

func onStrictFabric(t *testing.T, settings ...string) {
	t.Helper()
	if !strict.Preloaded() || slices.ContainsFunc(settings, func(name string) bool { return os.Getenv(name) == "" }) {
		t.Skipf("needs the strict fabric with %v", settings)
	}
}

func lacks(feature string) bool { return strings.Contains(os.Getenv("STRICT_LACKS"), feature) }

// misdeeds show that the strict fabric's checks can fail. Each is named by its message.
var misdeeds = map[string]func(a, b *node) error{
	"has no descriptor": func(a, _ *node) error {
		return a.ep.Send(0, Buffer{Addr: unsafe.Pointer(&a.memory[0]), Len: 8}, a.to)
	},
	"no open region in this domain": func(a, b *node) error { return a.ep.Send(0, b.buffer(0, 8), a.to) },
	"outside their descriptor":      func(a, _ *node) error { return a.ep.Send(0, a.buffer(len(a.memory)-1, 8), a.to) },
	"a peer used key":               func(a, b *node) error { return a.ep.Write(0, a.buffer(0, 8), a.to, 0, b.mr.Key()+1, 0) },
	"outside the key": func(a, b *node) error {
		return a.ep.Write(0, a.buffer(0, 8), a.to, uint64(b.address(0)), b.mr.Key(), 0)
	},
	"longer than 4 bytes":  func(a, b *node) error { return a.ep.Write(0, a.buffer(0, 8), a.to, 0, b.mr.Key(), 1<<32) },
	"largest transfer":     func(a, _ *node) error { return a.ep.Send(0, a.buffer(0, 4097), a.to) },
	"without capabilities": func(a, _ *node) error { return a.ep.SendTagged(0, a.buffer(0, 8), a.to, 0) },
	"posted again": func(a, _ *node) error {
		a.post(func() error { return a.ep.Recv(0, a.buffer(0, 8)) })
		return a.ep.Recv(0, a.buffer(0, 8))
	},
	"regions bound to it": func(a, _ *node) error { return closeFID(&a.ep.fid.fid) },
}

func TestPreloadedMisdeed(t *testing.T) {
	onStrictFabric(t, "WEFT_TEST_MISDEED")
	a, b := newPair(t, must(Discover(Query{}))(t).NICs[0], Writes)
	a.post(func() error { return misdeeds[strings.ReplaceAll(os.Getenv("WEFT_TEST_MISDEED"), "_", " ")](a, b) })
	b.next()
}

func TestPreloadedTraits(t *testing.T) {
	onStrictFabric(t, "STRICT_PROFILE")
	want := map[string]Traits{
		"efa": {
			Write: true, Tagged: true, MaxMessage: 1<<64 - 1, MaxFrame: 8800, MaxWrite: 1<<64 - 1, CQDataSize: 4,
			TagBits: 64, KeySize: 4, TxDepth: 4096, RxDepth: 8192, LocalMR: true, ProviderKeys: true, VirtualAddresses: true, Mediated: true,
		},
		"efa-direct": {
			Write: true, MaxMessage: 8928, MaxWrite: 1 << 30, CQDataSize: 4, KeySize: 4, TxDepth: 4096, RxDepth: 8192,
			LocalMR: true, ProviderKeys: true, VirtualAddresses: true,
		},
		"cxi": {
			Write: switchedOn("FI_CXI_ENABLE_WRITEDATA"), Tagged: true, MaxMessage: 1<<32 - 1, MaxWrite: 1<<32 - 1, InjectSize: 192,
			CQDataSize: 8, TagBits: 48, KeySize: 8, TxDepth: 1024, RxDepth: 1024, EndpointMR: true, ProviderKeys: true,
		},
		"cramped": {
			Write: true, MaxMessage: 4096, MaxWrite: 4096, InjectSize: 16, CQDataSize: 4, KeySize: 3, TxDepth: 16, RxDepth: 16,
			LocalMR: true, EndpointMR: true, RxCQData: true,
		},
	}[os.Getenv("STRICT_PROFILE")]
	want.Read, want.Pins, want.DeviceMemory, want.DMABuf = true, true, !lacks("hmem"), !lacks("hmem")
	want.MaxFrame = cmp.Or(want.MaxFrame, want.MaxMessage)
	want.KnownPeersOnly = strings.HasPrefix(os.Getenv("STRICT_PROFILE"), "efa")
	want.UnguardedCQ, want.WriteLengths, want.EndsAtDelivery = want.KnownPeersOnly, want.KnownPeersOnly, os.Getenv("STRICT_PROFILE") != "cramped"
	found := must(Discover(Query{DeviceMemory: true}))(t)
	nic := found.NICs[0]
	if len(found.NICs) != 1 || nic.Traits != want {
		t.Fatalf("%d NICs with\n%+v, want\n%+v", len(found.NICs), nic.Traits, want)
	}
	if _, err := Discover(Query{Need: NeedWrite}); (err == nil) != want.Write {
		t.Errorf("asking for writes: %v", err)
	}
	if _, err := Discover(Query{Need: NeedTagged}); (err == nil) != (nic.Provider != "efa-direct") {
		t.Errorf("asking for tags: %v", err)
	}
	if want.Write {
		ordered := strings.HasPrefix(nic.Provider, "efa") && !lacks("order-128")
		if got := newNode(t, nic, Writes).ep.Ordered128(); got != ordered {
			t.Errorf("Ordered128 is %v", got)
		}
	}
	if want.Tagged && newNode(t, nic, Tagged).ep.Ordered128() {
		t.Error("tagged messages claim an order that was refused")
	}
}

func TestPreloadedCompletionsAreReordered(t *testing.T) {
	onStrictFabric(t, "STRICT_PROFILE")
	a, b := newPair(t, must(Discover(Query{}))(t).NICs[0], Frames)
	for range 100 {
		var order []int32
		for op := range 8 {
			b.post(func() error { return b.ep.Recv(op, b.buffer(op, 1)) })
		}
		for range 8 {
			a.post(func() error { return a.ep.Inject([]byte{1}, a.to) })
		}
		for range 8 {
			order = append(order, b.next().Op)
		}
		if !slices.IsSorted(order) {
			return
		}
	}
	t.Fatal("800 completions came in order")
}

func TestPreloadedDeviceMemory(t *testing.T) {
	onStrictFabric(t, "STRICT_PROFILE", "STRICT_GPU")
	nic := must(Discover(Query{DeviceMemory: true, GPU: strict.GPU{}}))(t).NICs[0]
	a, b := newPair(t, nic, Frames)
	ep, err := a.domain.OpenEndpoint(owned(a.domain.OpenAV())(t), owned(a.domain.OpenCQ(8))(t), EndpointOptions{DeviceMemory: true})
	if lacks("cuda-free-path") {
		if err == nil || !strings.Contains(err.Error(), "without calling CUDA") {
			t.Fatalf("got %v from a provider that must call CUDA", err)
		}
		return
	}
	owned(ep, err)(t)

	const offset, size = 8192, 1000
	memory, view := strict.DeviceMemory(t, 1<<16)
	start := unsafe.Add(memory, offset)
	fill(view)
	fd, at := strict.DMABuf(start)
	owned(os.NewFile(uintptr(fd), "DMA-BUF"), nil)(t)
	for key, dmabuf := range []*DMABuf{nil, {fd, at}} {
		mr := owned(a.domain.Register(Memory{Start: uintptr(start), Size: size, Iface: CUDA, DMABuf: dmabuf}, uint64(key+1), a.ep))(t)
		clear(b.memory)
		b.post(func() error { return b.ep.Recv(0, b.buffer(0, size)) })
		a.post(func() error { return a.ep.Send(1, Buffer{start, size, mr.Desc()}, a.to) })
		a.succeeds(1)
		if b.succeeds(0); !bytes.Equal(b.memory[:size], view[offset:][:size]) {
			t.Fatalf("other bytes came from %+v", dmabuf)
		}
	}
	if _, err := a.domain.Register(Memory{Start: uintptr(start), Size: size, Iface: CUDA, DMABuf: &DMABuf{fd, at + 1}}, 3, a.ep); err == nil {
		t.Error("a DMA-BUF that starts within a page was registered")
	}
}

func TestPreloadedRefusalNamesTheLimit(t *testing.T) {
	onStrictFabric(t)
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		n := newNode(t, nic, Frames)
		strict.LimitRegistrations(4096)
		defer strict.LimitRegistrations(0)
		_, err := n.domain.Register(Memory{Start: n.address(0), Size: 8192}, 8, n.ep)
		if !errors.Is(err, unix.ENOMEM) || !strings.Contains(err.Error(), "8192 bytes") || !strings.Contains(err.Error(), "locked-memory limit") {
			t.Fatal(err)
		}
	})
}

// oneLife opens one of everything, as far as it can, and closes it again.
func oneLife(provider string, memory []byte) (err error) {
	var opened []io.Closer
	defer func() {
		for _, handle := range slices.Backward(opened) {
			err = errors.Join(err, handle.Close())
		}
	}()
	ok := func(handle io.Closer, failure error) bool {
		if err = failure; err == nil {
			opened = append(opened, handle)
		}
		return err == nil
	}
	found, err := Discover(Query{Provider: provider})
	if err != nil {
		return err
	}
	if strict.FailedCall() != "" {
		return errSurvived
	}
	var n node
	if n.fabric, err = found.NICs[0].Open(); !ok(n.fabric, err) {
		return err
	}
	if n.domain, err = n.fabric.OpenDomain(); !ok(n.domain, err) {
		return err
	}
	if n.cq, err = n.domain.OpenCQ(8); !ok(n.cq, err) {
		return err
	}
	if found.NICs[0].Traits.Dials {
		hub, failure := n.domain.OpenHub(n.cq, HubOptions{Ops: 1, Receives: 1})
		ok(hub, failure)
		return err
	}
	if n.av, err = n.domain.OpenAV(); !ok(n.av, err) {
		return err
	}
	if n.ep, err = n.domain.OpenEndpoint(n.av, n.cq, EndpointOptions{}); !ok(n.ep, err) {
		return err
	}
	if n.mr, err = n.domain.Register(Memory{Start: uintptr(unsafe.Pointer(&memory[0])), Size: 64}, 1, n.ep); !ok(n.mr, err) {
		return err
	}
	_, err = n.av.Insert(n.ep.Name())
	return err
}

var errSurvived = errors.New("discovery went on after a failed call")

func TestPreloadedEveryFailedOpenRollsBack(t *testing.T) {
	onStrictFabric(t)
	memory := must(AllocPages(64))(t)
	defer FreePages(memory)
	defer strict.FailCall(0)
	onProviders(t, func(t *testing.T, nic *NIC) {
		if err := oneLife(nic.Provider, memory); err != nil {
			t.Fatal(err)
		}
		descriptors, open := openDescriptors(t), Ledger().String()
		for n := 1; ; n++ {
			strict.FailCall(n)
			err, call := oneLife(nic.Provider, memory), strict.FailedCall()
			strict.FailCall(0)
			if call == "" && (n < 10 || err != nil) {
				t.Fatalf("after %d calls: %v", n, err)
			}
			if call == "" {
				return
			}
			mayGoOn := call == "fi_getinfo" || nic.isEFA() // to the next provider, or to another try
			if err == nil || errors.Is(err, errSurvived) && !mayGoOn || Ledger().String() != open || openDescriptors(t) != descriptors {
				t.Fatalf("call %d, %s: error %v; ledger %s; %d descriptors became %d", n, call, err, Ledger(), descriptors, openDescriptors(t))
			}
		}
	}, "tcp", "tcp;ofi_rxm", "shm")
}
