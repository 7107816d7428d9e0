package inspect

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/stats"
)

const (
	mostClients    = 4
	clientPatience = 10 * time.Second
)

var (
	instance   = rand.Uint64()
	lastSerial atomic.Uint64
)

// question is what a client sends before the runtime is disturbed.
type question struct{}

// reply is the answer to it. Earlier releases send and read the runtime's fields alone.
type reply struct {
	stats.Runtime
	stats.Collectives
}

// Serve answers `weft inspect` with snapshots, from a folder below parent, until
// stop is called. A negative rank is none. When stop returns, nothing is left.
func Serve(parent string, rank int, snapshot func() stats.Runtime) (stop func(), err error) {
	path := ownFolderIn(parent)
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	home, err := openOwnFolder(path)
	if err != nil {
		return nil, err
	}
	name := socketName{os.Getpid(), max(rank, -1), instance, lastSerial.Add(1)}.String()
	listener, err := home.listen(name)
	if err != nil {
		return nil, errors.Join(err, home.Close())
	}

	open, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		home.sweep(name)
		record.Serve(listener, mostClients, func(client net.Conn) { answer(open, client, snapshot) })
	})
	return sync.OnceFunc(func() {
		_ = listener.Close() // removes the socket
		cancel()
		serving.Wait()
		_ = home.Close()
	}), nil
}

// listen claims the name first, so that no sweep ever sees the socket without its lock.
func (f folder) listen(name string) (net.Listener, error) {
	if err := f.claim(name); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", f.shortPath(name))
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(f.shortPath(name), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func answer(open context.Context, client net.Conn, snapshot func() stats.Runtime) {
	defer client.Close()
	_ = client.SetDeadline(time.Now().Add(clientPatience))
	defer record.Bind(open, client)()
	if _, err := record.Read[question](client, record.Small); err == nil {
		_ = record.Write(client, reply{snapshot(), describeCollectives()}) // the client will say what it missed
	}
}
