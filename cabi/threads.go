package main

/*
#cgo LDFLAGS: -Wl,--wrap=pthread_create
#include "room.h"

// These are in threads.c.
int weft_living_threads(void);
int weft_spare_threads(int wanted);
*/
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/weft/weft/cabi/procs"
	"github.com/weft/weft/internal/base/shortage"
)

// Go opens its poller for the first timer, and aborts if no descriptor is left by then. So a timer
// is set now, just after the shim has checked that there are descriptors.
func init() { time.AfterFunc(time.Hour, func() {}).Stop() }

// extraThreads serve beside those that run goroutines: Go's monitor, its poller, the one
// that starts others, and those in a system call or on their way to sleep.
const extraThreads = 6

var sizing sync.Mutex

// makeRoom sizes the Go runtime for so many domains, and starts all the threads that it should then
// need. A shortage of threads can be reported now, whereas Go would later abort the process over
// it. Go keeps the threads while they are idle.
func makeRoom(domains int) error {
	sizing.Lock()
	defer sizing.Unlock()
	running := max(procs.For(domains), runtime.GOMAXPROCS(0))
	wanted := running + extraThreads + domains
	if lacking := wanted - livingThreads(); lacking > 0 {
		if spare := int(C.weft_spare_threads(C.int(lacking))); spare < lacking {
			return &shortage.Error{Lack: fmt.Sprintf("this process is out of threads: weft needs %d more, and can start %d; %s",
				lacking, spare, C.WEFT_THREADS_CURE)}
		}
		startThreads(wanted)
	}
	runtime.GOMAXPROCS(running)
	return nil
}

func livingThreads() int { return int(C.weft_living_threads()) }

// startThreads occupies one thread after another, until Go has so many.
func startThreads(wanted int) {
	var occupiers sync.WaitGroup
	occupied, release := make(chan struct{}), make(chan struct{})
	for i := 0; i < wanted && livingThreads() < wanted; i++ {
		occupiers.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			occupied <- struct{}{}
			<-release
		})
		<-occupied
	}
	close(release)
	occupiers.Wait()
}
