// Kvcache moves the pages of a KV cache from a prefill process to a decode process,
// as disaggregated inference does. The decoder only opens a window and waits for a
// note. It drops its second request midway, and takes the pages back at once.
//
//	go run ./examples/kvcache decode 127.0.0.1:7000 &
//	go run ./examples/kvcache prefill 127.0.0.1:7000
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/weft/weft"
)

const (
	pageSize    = 16 << 10
	cachePages  = 2048
	promptPages = 1024
)

const (
	tagRequest = iota
	tagStarted
	tagFilled
)

// A request asks for a prompt's pages to be put into the given pages of a window.
type request struct {
	Prompt byte
	Window weft.WindowID
	Pages  []int
	// Layers is how often they are put. The prompt that is dropped would take very long.
	Layers int
}

// content stands for what a model computes for a page of a prompt.
func content(prompt byte, page int) []byte {
	return bytes.Repeat([]byte{prompt, 1, byte(page), byte(page >> 8)}, pageSize/4)
}

func pageOf(cache *weft.Buffer, page int) []byte { return cache.Bytes()[page*pageSize:][:pageSize] }

// ask opens the cache to the prefill process, for one request.
func ask(ctx context.Context, conn *weft.Conn, cache *weft.Buffer, prompt byte, layers int) (*weft.Window, []int, error) {
	window, err := conn.Expose(cache, weft.ReadWrite)
	if err != nil {
		return nil, nil, err
	}
	pages := rand.Perm(cachePages)[:promptPages] // whichever are free
	text, err := json.Marshal(request{prompt, window.ID(), pages, layers})
	if err == nil {
		err = conn.Send(ctx, tagRequest, text)
	}
	if err == nil {
		_, err = conn.Recv(ctx, tagStarted, nil)
	}
	return window, pages, err
}

func decodeWhole(ctx context.Context, conn *weft.Conn, cache *weft.Buffer, prompt byte) error {
	window, pages, err := ask(ctx, conn, cache, prompt, 1)
	if err != nil {
		return err
	}
	defer window.Close()
	if _, err := conn.Recv(ctx, tagFilled, nil); err != nil {
		return err
	}
	for i, page := range pages {
		if !bytes.Equal(pageOf(cache, page), content(prompt, i)) {
			return fmt.Errorf("page %d of prompt %d is wrong", i, prompt)
		}
	}
	fmt.Printf("prompt %d: all %d pages are here\n", prompt, len(pages))
	return nil
}

func decodeDropped(ctx context.Context, conn *weft.Conn, cache *weft.Buffer, prompt byte) error {
	window, _, err := ask(ctx, conn, cache, prompt, 1_000_000)
	if err != nil {
		return err
	}
	time.Sleep(20 * time.Millisecond) // and then the user hangs up
	if err := window.Close(); err != nil {
		return err
	}
	clear(cache.Bytes())
	time.Sleep(100 * time.Millisecond)
	if bytes.Count(cache.Bytes(), []byte{0}) != len(cache.Bytes()) {
		return errors.New("a page landed after its window had closed")
	}
	fmt.Printf("prompt %d: dropped, and nothing has landed since\n", prompt)
	return nil
}

func decode(ctx context.Context, rt *weft.Runtime, cache *weft.Buffer, address string) error {
	listener, err := rt.Listen(ctx, address)
	if err != nil {
		return err
	}
	conn, err := listener.Accept(ctx)
	if err != nil {
		return err
	}
	if err := decodeWhole(ctx, conn, cache, 1); err != nil {
		return err
	}
	if err := decodeDropped(ctx, conn, cache, 2); err != nil {
		return err
	}
	return decodeWhole(ctx, conn, cache, 3)
}

func fill(ctx context.Context, conn *weft.Conn, cache *weft.Buffer, r request) error {
	if len(r.Pages) > cachePages {
		return fmt.Errorf("a prompt of %d pages is too long", len(r.Pages))
	}
	remote, err := conn.Attach(ctx, r.Window)
	if err != nil {
		return err
	}
	spans := make([]weft.Span, len(r.Pages))
	for i, page := range r.Pages {
		copy(pageOf(cache, i), content(r.Prompt, i))
		spans[i] = weft.Span{Local: i * pageSize, Remote: page * pageSize, Length: pageSize}
	}
	err = conn.Send(ctx, tagStarted, nil)
	for layer := 1; layer < r.Layers && err == nil; layer++ {
		err = remote.Put(ctx, cache, spans)
	}
	if err != nil {
		return err
	}
	return remote.PutAndSend(ctx, cache, spans, tagFilled, nil)
}

func prefill(ctx context.Context, rt *weft.Runtime, cache *weft.Buffer, address string) error {
	conn, err := rt.Dial(ctx, address)
	for errors.Is(err, syscall.ECONNREFUSED) {
		time.Sleep(50 * time.Millisecond)
		conn, err = rt.Dial(ctx, address)
	}
	for err == nil {
		var m weft.Message
		var r request
		if m, err = conn.RecvMessage(ctx, tagRequest); err == nil {
			err = json.Unmarshal(m.Data, &r)
		}
		if err == nil {
			err = fill(ctx, conn, cache, r)
		}
		if errors.Is(err, weft.ErrRevoked) {
			fmt.Printf("prompt %d: the decoder took its pages back\n", r.Prompt)
			err = nil
		}
	}
	if errors.Is(err, weft.ErrPeerClosed) {
		return nil
	}
	return err
}

func run(ctx context.Context) error {
	roles := map[string]func(context.Context, *weft.Runtime, *weft.Buffer, string) error{"decode": decode, "prefill": prefill}
	if len(os.Args) != 3 || roles[os.Args[1]] == nil {
		return errors.New("usage: kvcache decode|prefill HOST:PORT")
	}
	rt, err := weft.Open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	cache, err := rt.Alloc(cachePages * pageSize) // or rt.RegisterGPU
	if err != nil {
		return err
	}
	return roles[os.Args[1]](ctx, rt, cache, os.Args[2])
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
