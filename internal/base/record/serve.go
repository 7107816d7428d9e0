package record

import (
	"errors"
	"net"
	"sync"
	"time"
)

// acceptPause lets a shortage of descriptors pass.
const acceptPause = 20 * time.Millisecond

// Serve calls handle in a goroutine for each connection, with at most limit
// running at once. It returns once l is closed and they have all returned.
func Serve(l net.Listener, limit int, handle func(net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	running := make(chan struct{}, limit)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		running <- struct{}{}
		handlers.Go(func() {
			defer func() { <-running }()
			handle(conn)
		})
	}
}
