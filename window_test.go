package weft_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
	"github.com/weft/weft/tests/strict"
)

// onDevice0 keeps the tests named TestWindow…, and their children, off shared memory.
const onDevice0 = "WEFT_TEST_DEVICE"

// onEachFabric runs a test over shared memory and over TCP under both protocols.
func onEachFabric(t *testing.T, test func(rig), opts ...weft.Option) {
	if os.Getenv(onDevice0) != "" {
		test(newRig(t, opts...))
		return
	}
	t.Run("memory", func(t *testing.T) { test(newRig(t, opts...)) })
	for _, protocol := range []string{"rdma", "sendrecv"} {
		t.Run(protocol, func(t *testing.T) {
			t.Setenv(onDevice0, "1")
			t.Setenv("WEFT_PROTOCOL", protocol)
			test(newRig(t, opts...))
		})
	}
}

func connOptions() []weft.ConnOption {
	if os.Getenv(onDevice0) != "" {
		return []weft.ConnOption{weft.OnDevice(0)}
	}
	return nil
}

func TestOtherFabricsServeWindows(t *testing.T) {
	preload := "LD_PRELOAD=" + strict.Build(t)
	fabrics := map[string]string{
		"efa-direct with a GPU": preload + " STRICT_PROFILE=efa-direct STRICT_GPU=1",
		"verbs with DMA-BUF":    preload + " STRICT_PROFILE=verbs STRICT_GPU=1 STRICT_LACKS=peer-memory",
		"Slingshot":             preload + " STRICT_PROFILE=cxi STRICT_GPU=1",
		"Slingshot with writes": preload + " STRICT_PROFILE=cxi FI_CXI_ENABLE_WRITEDATA=1 WEFT_PROTOCOL=rdma",
	}
	if runtime.GOARCH == "amd64" && os.Getenv("WEFT_TEST_LIBFABRIC_2_6") != "" {
		fabrics["the EFA provider"] = "BUILD=" + t.TempDir() + " scripts/with-efa --model p5en"
		fabrics["the EFA provider without writes"] = fabrics["the EFA provider"] + " --model p4d --fabric efa"
	}
	for name, fabric := range fabrics {
		t.Run(name, func(t *testing.T) {
			args := slices.Concat([]string{onDevice0 + "=1"}, strings.Fields(fabric), []string{os.Args[0], "-test.run=^TestWindow"})
			if out, err := exec.CommandContext(t.Context(), "env", args...).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

// A shared is a window of the server's, and a buffer of the client's.
type shared struct {
	rig
	user, owner *weft.Conn
	local, far  *weft.Buffer
	window      *weft.Window
	remote      *weft.Remote
}

func (r rig) alloc(rt *weft.Runtime, content []byte) *weft.Buffer {
	buffer, err := rt.Alloc(len(content))
	r.must(err)
	copy(buffer.Bytes(), content)
	return buffer
}

func (r rig) share(size int, access weft.Access) shared {
	s := shared{rig: r, local: r.alloc(r.client, randomBytes(size)), far: r.alloc(r.server, randomBytes(size + 1)[:size])}
	s.user, s.owner = r.connect()
	s.expose(access)
	return s
}

func (s *shared) expose(access weft.Access) {
	var err error
	s.window, err = s.owner.Expose(s.far, access)
	s.must(err)
	s.remote, err = s.user.Attach(s.ctx, s.window.ID())
	s.must(err)
}

// scattered returns spans that take every other page of a size, in a random order at each end.
func scattered(size, page int) []weft.Span {
	random := rand.New(rand.NewPCG(1, uint64(page)))
	spans := make([]weft.Span, size/page/2)
	local, remote := random.Perm(size/page), random.Perm(size/page)
	for i := range spans {
		spans[i] = weft.Span{Local: local[i] * page, Remote: remote[i] * page, Length: page}
	}
	return spans
}

func whole(size int) []weft.Span { return []weft.Span{{Length: size}} }

// spanSets covers what is packed into frames and what is not, and more pieces than a write can count.
var spanSets = [][]weft.Span{nil, {{Local: 5, Remote: 9}}, {{Local: 1, Remote: large - 1, Length: 1}}, whole(large),
	{{0, 100, 50}, {50, 150, 70_000}, {large - 3, 0, 3}}, scattered(100_000, 100), scattered(1<<20, 4096), scattered(large, 20_000)}

// after returns what a copy of spans leaves in to.
func after(to, from []byte, spans []weft.Span, put bool) []byte {
	to = bytes.Clone(to)
	for _, span := range spans {
		if put {
			span.Local, span.Remote = span.Remote, span.Local
		}
		copy(to[span.Local:][:span.Length], from[span.Remote:])
	}
	return to
}

func TestWindowTakesPutsAndGetsWithNoCallFromItsOwner(t *testing.T) {
	onEachFabric(t, func(r rig) {
		s := r.share(large, weft.ReadWrite)
		local, far := s.local.Bytes(), s.far.Bytes()
		for i, spans := range spanSets {
			clear(far)
			copy(local, randomBytes(large))
			want := after(far, local, spans, true)
			if r.must(s.remote.Put(r.ctx, s.local, spans)); !bytes.Equal(far, want) {
				r.Fatalf("put %d left the window wrong", i)
			}
			clear(local)
			want, length := after(local, far, spans, false), 0
			for _, span := range spans {
				length += span.Length
			}
			if n := r.wait(s.remote.StartGet(s.local, spans)); n != length || !bytes.Equal(local, want) {
				r.Fatalf("get %d brought %d bytes of %d, or wrong ones", i, n, length)
			}
		}
	})
}

func TestWindowTakesManyPutsBesideMessages(t *testing.T) {
	onEachFabric(t, func(r rig) {
		const puts, size = 2000, 512
		s := r.share(puts*size, weft.ReadWrite)
		var requests []*weft.Request
		for i := range puts {
			requests = append(requests, s.remote.StartPut(s.local, []weft.Span{{i * size, i * size, size}}))
		}
		r.works(s.user, s.owner, 100_000)
		for _, request := range slices.Backward(requests) {
			r.wait(request)
		}
		if !bytes.Equal(s.far.Bytes(), s.local.Bytes()) {
			r.Error("the window is wrong")
		}
	})
}

func TestWindowNoteFollowsItsBytes(t *testing.T) {
	onEachFabric(t, func(r rig) {
		s := r.share(large, weft.ReadWrite)
		for _, spans := range spanSets {
			clear(s.far.Bytes())
			want, sent := after(s.far.Bytes(), s.local.Bytes(), spans, true), make(chan error)
			go func() { sent <- s.remote.PutAndSend(r.ctx, s.local, spans, 3, []byte("there")) }()
			note, err := s.owner.RecvMessage(r.ctx, 3)
			if err != nil || string(note.Data) != "there" || !bytes.Equal(s.far.Bytes(), want) {
				r.Errorf("got %q and %v, or the note came before the bytes", note.Data, err)
			}
			r.must(<-sent)
		}
	})
}

func (r rig) says(err error, words string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		r.Errorf("got %v, want %q", err, words)
	}
}

func TestWindowRefusesWhatIsWrongAndChangesNothing(t *testing.T) {
	onEachFabric(t, func(r rig) {
		s := r.share(1000, weft.ReadWrite)
		small, before := r.alloc(r.client, make([]byte, 10)), bytes.Clone(s.far.Bytes())
		for words, span := range map[string]weft.Span{
			"span 1, of 11 bytes at 0, lies outside the local buffer of 10": {Length: 11},
			"at -1, lies outside the local":                                 {Local: -1, Length: 1},
			"of -1 bytes":                                                   {Length: -1},
			"at 995, lies outside the window of 1000":                       {Remote: 995, Length: 6},
			"lies outside the window":                                       {Remote: math.MaxInt, Length: 2},
		} {
			spans := []weft.Span{{Length: 5}, span}
			r.says(s.remote.Put(r.ctx, small, spans), words)
			_, err := s.remote.StartGet(small, spans).Wait(r.ctx)
			r.says(err, words)
		}
		r.says(s.remote.Put(r.ctx, nil, nil), "the buffer is nil")
		r.says(s.remote.Put(r.ctx, s.far, nil), "another runtime")
		r.says(s.remote.Put(r.ctx, small, make([]weft.Span, 1<<18+1)), "at most 262144 spans")
		r.says(s.remote.PutAndSend(r.ctx, small, whole(10), weft.AnyTag, nil), "AnyTag")
		_, err := s.owner.Expose(s.far, 7)
		r.says(err, "ReadOnly or ReadWrite")

		other, _ := r.connect()
		_, err = other.Attach(r.ctx, s.window.ID())
		r.is(err, weft.ErrRevoked)
		_, err = s.user.Attach(r.ctx, 0)
		r.says(err, "has no window 0x0 on this connection")

		stale, id := s.remote, s.window.ID()
		r.must(errors.Join(s.window.Close(), s.window.Close()))
		r.is(stale.Put(r.ctx, small, whole(10)), weft.ErrRevoked)
		r.is(stale.Get(r.ctx, small, whole(10)), weft.ErrRevoked)
		_, err = s.user.Attach(r.ctx, id)
		r.is(err, weft.ErrRevoked)

		s.expose(weft.ReadOnly)
		r.says(s.remote.Put(r.ctx, small, whole(10)), "read-only")
		if !bytes.Equal(s.far.Bytes(), before) || !bytes.Equal(small.Bytes(), make([]byte, 10)) {
			r.Error("a refused request changed memory")
		}
		if r.must(s.remote.Get(r.ctx, small, whole(10))); s.remote.Size() != 1000 || !bytes.Equal(small.Bytes(), before[:10]) {
			r.Error("a read-only window cannot be read")
		}
	})
}

// staysClear checks that nothing writes to memory while more traffic crosses the connection.
func (s shared) staysClear(memory []byte) {
	s.Helper()
	clear(memory)
	s.works(s.user, s.owner, 300_000)
	s.works(s.owner, s.user, 300_000)
	if !bytes.Equal(memory, make([]byte, len(memory))) {
		s.Fatal("memory was written after it had been given back")
	}
}

// endless is more than moves in the time that a test takes to stop it.
func endless(span weft.Span) []weft.Span { return slices.Repeat([]weft.Span{span}, 200_000) }

func TestWindowClosedInMidTransfer(t *testing.T) {
	onEachFabric(t, func(r rig) {
		s := r.share(1<<20, weft.ReadWrite)
		spare := r.alloc(r.client, make([]byte, 1<<20))
		for i, length := range []int{1 << 20, 16 << 10, 1 << 20} {
			put, get := s.remote.StartPut(s.local, endless(weft.Span{Length: length / 2})), s.remote.StartGet(spare, endless(weft.Span{Remote: 1 << 19, Length: length / 2}))
			time.Sleep(20 * time.Millisecond)
			if i == 2 {
				r.must(s.far.Close())
			} else {
				r.must(s.window.Close())
			}
			s.staysClear(s.far.Bytes())
			for _, request := range []*weft.Request{put, get} {
				_, err := request.Wait(r.ctx)
				r.is(err, weft.ErrRevoked)
			}
			if i < 2 {
				s.expose(weft.ReadWrite)
			}
		}
	})
}

func TestWindowTransferCanBeCancelled(t *testing.T) {
	onEachFabric(t, func(r rig) {
		s := r.share(1<<20, weft.ReadWrite)
		for _, length := range []int{1 << 20, 8 << 10} {
			spans := endless(weft.Span{Length: length})
			r.is(s.remote.Get(r.within(20*time.Millisecond).ctx, s.local, spans), context.DeadlineExceeded)
			s.staysClear(s.local.Bytes())
			r.is(s.remote.PutAndSend(r.within(20*time.Millisecond).ctx, s.local, spans, 77, []byte("never")), context.DeadlineExceeded)
			copy(s.local.Bytes(), randomBytes(1<<20))
			r.works(s.user, s.owner, 10) // its tag is the note's
			if r.must(s.remote.Put(r.ctx, s.local, whole(1<<20))); !bytes.Equal(s.far.Bytes(), s.local.Bytes()) {
				r.Fatal("a put behind a cancelled one went wrong")
			}
		}
	})
}

// putProcess puts into a window until that is closed, and then echoes a message.
func putProcess(ctx context.Context, rt *weft.Runtime) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	conn, err := rt.Dial(ctx, os.Args[2], connOptions()...)
	check(err)
	source, err := rt.Alloc(large)
	check(err)
	copy(source.Bytes(), randomBytes(large))
	own, err := conn.Expose(source, weft.ReadOnly)
	check(err)
	check(conn.Send(ctx, 0, binary.LittleEndian.AppendUint64(nil, uint64(own.ID()))))
	m, err := conn.RecvMessage(ctx, 0)
	check(err)
	remote, err := conn.Attach(ctx, weft.WindowID(binary.LittleEndian.Uint64(m.Data)))
	check(err)
	check(remote.Put(ctx, source, whole(large)))
	fmt.Println("putting")
	if err := remote.Put(ctx, source, endless(weft.Span{Length: large})); !errors.Is(err, weft.ErrRevoked) {
		log.Fatal("got ", err)
	}
	check(conn.Send(ctx, 1, source.Bytes()))
}

// putter starts a putProcess, and returns once it is in mid-put. s.remote is a window of its own.
func (r rig) putter() (*process.Process, shared) {
	process := jobtest.Start(r.T, nil, "put", r.listener.Addr().String())
	s := shared{rig: r, far: r.alloc(r.server, make([]byte, large)), local: r.alloc(r.server, make([]byte, large))}
	var err error
	s.owner, err = r.listener.Accept(r.ctx)
	r.must(err)
	m, err := s.owner.RecvMessage(r.ctx, 0)
	r.must(err)
	s.remote, err = s.owner.Attach(r.ctx, weft.WindowID(binary.LittleEndian.Uint64(m.Data)))
	r.must(err)
	s.window, err = s.owner.Expose(s.far, weft.ReadWrite)
	r.must(err)
	r.must(s.owner.Send(r.ctx, 0, binary.LittleEndian.AppendUint64(nil, uint64(s.window.ID()))))
	process.Await("putting")
	return process, s
}

func TestWindowClosesWhileItsPeerIsFrozen(t *testing.T) {
	onEachFabric(t, func(r rig) {
		process, s := r.putter()
		get := s.remote.StartGet(s.local, endless(weft.Span{Length: large}))
		time.Sleep(30 * time.Millisecond)
		r.must(process.Process.Signal(syscall.SIGSTOP))
		r.must(s.window.Close())
		_, err := get.Wait(r.within(time.Millisecond).ctx)
		r.is(err, context.DeadlineExceeded)
		clear(s.far.Bytes())
		clear(s.local.Bytes())
		r.must(process.Process.Signal(syscall.SIGCONT))
		m, err := s.owner.RecvMessage(r.ctx, 1)
		if r.must(err); !bytes.Equal(m.Data, randomBytes(large)) {
			r.Error("the connection did not outlive the window")
		}
		process.Exits(0)
		if zeros := make([]byte, large); !bytes.Equal(s.far.Bytes(), zeros) || !bytes.Equal(s.local.Bytes(), zeros) {
			r.Error("bytes landed in a closed window, or in the buffer of a cancelled get")
		}
	}, weft.WithPeerTimeout(0))
}

func TestWindowOfADeadPeerNamesIt(t *testing.T) {
	onEachFabric(t, func(r rig) {
		process, s := r.putter()
		get := s.remote.StartGet(s.local, endless(weft.Span{Length: large}))
		process.Kill()
		_, err := get.Wait(r.ctx)
		r.is(err, weft.ErrPeerLost)
		r.says(err, fmt.Sprint("process ", process.Process.Pid))
		r.must(s.window.Close())
	}, weft.WithPeerTimeout(2*time.Second))
}

func TestWindowOnAGPU(t *testing.T) {
	r := newRig(t)
	if os.Getenv("STRICT_GPU") == "" {
		_, err := r.client.RegisterGPU(1<<40, 4096)
		r.says(err, "no GPU driver")
		_, err = r.client.RegisterGPU(0, 4096)
		r.says(err, "no buffer")
		return
	}
	s := shared{rig: r}
	onGPU := func(rt *weft.Runtime) (*weft.Buffer, []byte) {
		memory, view := strict.DeviceMemory(t, large+100)
		buffer, err := rt.RegisterGPU(uintptr(memory)+100, large)
		if r.must(err); buffer.Bytes() != nil {
			t.Error("the CPU was handed GPU memory")
		}
		t.Cleanup(func() { r.must(buffer.Close()) })
		return buffer, view[100:]
	}
	var local, far []byte
	s.local, local = onGPU(r.client)
	s.far, far = onGPU(r.server)
	s.user, s.owner = r.connect()
	s.expose(weft.ReadWrite)
	for i, spans := range spanSets {
		clear(far)
		copy(local, randomBytes(large))
		want := after(far, local, spans, true)
		r.must(s.remote.Put(r.ctx, s.local, spans))
		clear(local)
		if r.must(s.remote.Get(r.ctx, s.local, spans)); !bytes.Equal(far, want) || !bytes.Equal(local, after(make([]byte, large), far, spans, false)) {
			t.Fatalf("transfer %d went wrong", i)
		}
	}
	r.must(s.user.Send(r.ctx, 1, []byte("a small message still needs no receiver")))
	_, err := r.client.RegisterGPU(uintptr(unsafe.Pointer(unsafe.SliceData(randomBytes(4096)))), 4096)
	r.says(err, "is not CUDA device memory")
}
