package weft_test

import (
	"testing"

	"github.com/weft/weft"
)

func TestStatsCountARuntimesOwnTraffic(t *testing.T) {
	onEachProvider(t, func(r rig) {
		const size = 1 << 20
		bystander := r.open()
		client, server := r.connect()
		r.works(client, server, size)
		r.works(client, server, 10)
		for range 2 { // the second time, they are closed
			from, to := r.client.Stats(), r.server.Stats()
			if from.MessagesSent != 2 || from.MessagesReceived != 0 || from.BytesSent < size || from.BytesSent > 2*size ||
				to.MessagesSent != 0 || to.MessagesReceived != 2 || to.BytesReceived < size || bystander.Stats() != (weft.Stats{}) {
				r.Errorf("the sender has %+v, the receiver %+v, and a third runtime %+v", from, to, bystander.Stats())
			}
			r.must(r.client.Close())
			r.must(r.server.Close())
		}
	})
}
