// Package fabric is the only one that calls libfabric. It has typed handles over libfabric's
// objects, a ledger of the ones that are open, and the workarounds for each provider's faults.
// Package supervisor calls it to find NICs, package domain to open them, and the transports rdm and
// msg to move bytes.
//
// Read discover.go first. Then endpoint.go, post.go and cq.go are a network without connections,
// and hub.go and hub_conn.go one with them.
//
// [Discover] chooses a provider and describes its NICs. The rest is opened
// from a [NIC], and closed from the bottom of this picture up:
//
//	Fabric
//	└─ Domain
//	   ├─ MR
//	   └─ AV, CQ
//	      ├─ Endpoint
//	      │  └─ MR, under Traits.EndpointMR
//	      └─ Hub, in its place under Traits.Dials
//	         └─ Conn
//
// An open that fails leaves nothing behind. Closing a handle that another
// still depends on is refused and recorded in the [Ledger]; closing it a
// second time does nothing.
//
// Handles are not locked: a domain and everything in it belong to one thread
// at a time. The exception is what takes long under Traits.Pins: there,
// regions, and endpoints with their CQs and AVs, may be opened and closed
// beside the calls on other handles.
package fabric
