package main

import (
	"testing"

	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, main) }

func TestPagesMoveAndAreTakenBack(t *testing.T) {
	for name, env := range map[string][]string{"memory": nil, "tcp": {"FI_PROVIDER=tcp"}} {
		t.Run(name, func(t *testing.T) {
			address := jobtest.Address(t)
			decode, prefill := jobtest.Start(t, env, "decode", address), jobtest.Start(t, env, "prefill", address)
			decode.Await("prompt 1: all 1024 pages are here")
			decode.Await("prompt 2: dropped, and nothing has landed since")
			prefill.Await("prompt 2: the decoder took its pages back")
			decode.Await("prompt 3: all 1024 pages are here")
			decode.Exits(0)
			prefill.Exits(0)
		})
	}
}
