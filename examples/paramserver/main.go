// Paramserver is a parameter server whose clients may join, die and return at
// any time. It uses package weft alone.
//
//	go run ./examples/paramserver -listen 127.0.0.1:7000 &
//	go run ./examples/paramserver -dial 127.0.0.1:7000 -name alpha -steps 100
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"

	"github.com/weft/weft"
)

// A client sends its name, and then an update for each state that it is sent.
const (
	tagName = iota
	tagState
	tagUpdate
)

type parameters [4096]float32

type state struct {
	Steps      int64 // how many updates this client has made, in all its lives
	Parameters parameters
}

func send[T any](ctx context.Context, conn *weft.Conn, tag uint64, value *T) error {
	data, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		return err
	}
	return conn.Send(ctx, tag, data)
}

func receive[T any](ctx context.Context, conn *weft.Conn, tag uint64, value *T) error {
	message, err := conn.RecvMessage(ctx, tag)
	if err == nil {
		_, err = binary.Decode(message.Data, binary.LittleEndian, value)
	}
	return err
}

type server struct {
	mu         sync.Mutex
	parameters parameters
	steps      map[string]int64
}

func serve(ctx context.Context, rt *weft.Runtime, address string) error {
	listener, err := rt.Listen(ctx, address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	s := server{steps: map[string]int64{}}
	var clients sync.WaitGroup
	for err == nil {
		var conn *weft.Conn
		if conn, err = listener.Accept(ctx); err == nil {
			clients.Go(func() { s.attend(ctx, conn) })
		}
	}
	clients.Wait()
	fmt.Printf("steps %v, first parameter %.3f\n", s.steps, s.parameters[0])
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// attend serves one client. Its death ends this goroutine and nothing else.
func (s *server) attend(ctx context.Context, conn *weft.Conn) {
	defer conn.Close()
	hello, err := conn.RecvMessage(ctx, tagName)
	name := string(hello.Data)
	for update := (*parameters)(nil); err == nil; {
		if err = send(ctx, conn, tagState, s.apply(name, update)); err == nil {
			update = new(parameters)
			err = receive(ctx, conn, tagUpdate, update)
		}
	}
	if errors.Is(err, weft.ErrPeerClosed) {
		fmt.Printf("%q has left\n", name)
	} else {
		fmt.Printf("%q is lost: %v\n", name, err)
	}
}

func (s *server) apply(name string, update *parameters) *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if update != nil {
		for i, change := range update {
			s.parameters[i] += change
		}
		s.steps[name]++
	}
	return &state{s.steps[name], s.parameters}
}

// work descends towards parameters that are all 1.
func work(ctx context.Context, rt *weft.Runtime, address, name string, steps int) error {
	conn, err := rt.Dial(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Send(ctx, tagName, []byte(name)); err != nil {
		return err
	}
	var now state
	var update parameters
	for step := 0; ; step++ {
		if err := receive(ctx, conn, tagState, &now); err != nil {
			return err
		}
		if step%100 == 0 || step == steps {
			fmt.Printf("%s has made %d steps\n", name, now.Steps)
		}
		if step == steps {
			return nil
		}
		for i, value := range now.Parameters {
			update[i] = 0.1 * (1 - value)
		}
		if err := send(ctx, conn, tagUpdate, &update); err != nil {
			return err
		}
	}
}

func run() error {
	flags := flag.NewFlagSet("paramserver", flag.ExitOnError)
	listen := flags.String("listen", "127.0.0.1:7000", "be the server, at this `host:port`, until interrupted")
	dial := flags.String("dial", "", "be a client of the server at this `host:port`")
	name := flags.String("name", "client", "the name by which the server knows this client again")
	steps := flags.Int("steps", 100, "how many updates to make; -1 for no end")
	_ = flags.Parse(os.Args[1:]) // exits on an error

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	rt, err := weft.Open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	if *dial != "" {
		return work(ctx, rt, *dial, *name, *steps)
	}
	return serve(ctx, rt, *listen)
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
