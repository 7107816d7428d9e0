package config

import "time"

// A setting is one row of the table.
type setting struct {
	name     string
	fallback string // the default, as a user would type it
	meaning  string
	yieldsTo string // an earlier setting for the same field, which wins
	value
}

// A value connects a setting's text with its field.
type value struct {
	accepts string
	parse   func(s *Settings, text string) error
	show    func(s *Settings) string
}

// bind makes the value that keeps a syntax's result in one field.
func bind[T any](x syntax[T], field func(*Settings) *T) value {
	return value{
		accepts: x.accepts,
		show:    func(s *Settings) string { return x.format(*field(s)) },
		parse: func(s *Settings, text string) error {
			parsed, err := x.parse(text)
			if err == nil {
				*field(s) = parsed
			}
			return err
		},
	}
}

var table = []setting{
	{
		name: "WEFT_PROTOCOL", fallback: "auto",
		meaning: "How large messages move: by remote writes (rdma) or tagged messages (sendrecv). With auto, the platform or else the provider decides.",
		value:   bind(oneOf[Protocol](protocolWords), func(s *Settings) *Protocol { return &s.Protocol }),
	},
	{
		name: "WEFT_PROGRESS", fallback: "auto",
		meaning: "Who drives the network: only the domain's own thread (thread), a waiting caller whenever it can (caller), or whichever suits (auto).",
		value:   bind(oneOf[Progress](progressWords), func(s *Settings) *Progress { return &s.Progress }),
	},
	{
		name: "WEFT_DOMAIN_SCOPE", fallback: "auto",
		meaning: "One domain for each device (process), or for each device and calling thread (thread). With auto, the platform's choice, or else process.",
		value:   bind(oneOf[Scope](scopeWords), func(s *Settings) *Scope { return &s.Scope }),
	},
	{
		name:    "WEFT_RAILS",
		meaning: "Which NICs make up each device. Only the NICs named are used. Unset, NICs are grouped by their nearest GPU.",
		value:   bind(railGroups, func(s *Settings) *[][]string { return &s.Rails }),
	},
	{
		name: "WEFT_PEER_TIMEOUT", fallback: "10s",
		meaning: "How long a peer may be silent before whatever waits on it fails. 0 waits for ever, for debuggers.",
		value:   bind(peerTimeout, func(s *Settings) *time.Duration { return &s.PeerTimeout }),
	},
	{
		name:    "WEFT_METRICS",
		meaning: "Where to serve Prometheus metrics: on loopback, unless a host is given. Each further process on a host takes the next free port. Unset, none are served.",
		value:   bind(listenAddress, func(s *Settings) *string { return &s.Metrics }),
	},
	{
		name: "WEFT_INSPECT_DIR", fallback: "/tmp",
		meaning: "Where each user's folder of sockets for weft inspect is made. It must be local to the host.",
		value:   bind(folderOrOff, func(s *Settings) *string { return &s.InspectDir }),
	},
	{
		name:    "WEFT_RENDEZVOUS",
		meaning: "Where the ranks of a Go program meet, and where newcomers find them. With several addresses, or a name that has several, the job outlives the host of any one. Unset, it is derived from the launcher's variables.",
		value:   bind(dialAddresses, func(s *Settings) *string { return &s.Rendezvous }),
	},
	{
		name:    "WEFT_JOB",
		meaning: "The name of a Go program's job: ranks with another name are turned away at the rendezvous. Unset, it is the launcher's job ID.",
		value:   bind(verbatim("any text"), func(s *Settings) *string { return &s.Job }),
	},
	{
		name:    "FI_PROVIDER",
		meaning: "The libfabric providers to choose from. Unset, weft takes the best one present.",
		value:   bind(filter("provider names, such as efa or tcp"), func(s *Settings) *string { return &s.Provider }),
	},
	{
		name:    "FI_TCP_IFACE",
		meaning: "The only interface that the tcp provider may use.",
		value:   bind(verbatim("an interface name"), func(s *Settings) *string { return &s.TCPInterface }),
	},
	{
		name:    "FI_NET_IFACE",
		meaning: "The only interface that the net provider (TCP in libfabric 1.17) may use.",
		value:   bind(verbatim("an interface name"), func(s *Settings) *string { return &s.NetInterface }),
	},
	{
		name:    "NCCL_SOCKET_IFNAME",
		meaning: "The interfaces that TCP may use.",
		value:   bind(filter("name prefixes, with commas; a leading ^ excludes them, = asks for whole names"), func(s *Settings) *string { return &s.SocketInterfaces }),
	},
	{
		name: "NCCL_SOCKET_FAMILY", fallback: "AF_UNSPEC",
		meaning: "The version of IP that TCP must use. With any other value it takes IPv4, or IPv6 where that is what leads out.",
		value:   bind(family, func(s *Settings) *Family { return &s.SocketFamily }),
	},
	{
		name:    "NCCL_COMM_ID",
		meaning: "Where NCCL's ranks meet. TCP prefers the interfaces on that subnet, as NCCL does.",
		value:   bind(verbatim("host:port"), func(s *Settings) *string { return &s.CommID }),
	},
	{
		name: "OFI_NCCL_PROTOCOL", fallback: "auto", yieldsTo: "WEFT_PROTOCOL",
		meaning: "The same as WEFT_PROTOCOL, which wins if both name a protocol.",
		value:   bind(oneOf[Protocol](protocolWords), func(s *Settings) *Protocol { return &s.Protocol }),
	},
	{
		name: "OFI_NCCL_FORCE_NUM_RAILS", fallback: "0",
		meaning: "Rails for each device; above the device's number of NICs, a multiple of it. 0 is one rail for each NIC.",
		value:   bind(count(MaxRails), func(s *Settings) *int { return &s.ForceRails }),
	},
	{
		name: "OFI_NCCL_EAGER_MAX_SIZE", fallback: "8192",
		meaning: "The largest message that is sent without waiting for its receive. -1 makes every send wait.",
		value:   bind(sizeOrOff, func(s *Settings) *int { return &s.EagerMax }),
	},
	{
		name: "OFI_NCCL_MR_CACHE_DISABLE", fallback: "0",
		meaning: "Register memory afresh every time.",
		value:   bind(negatedFlag, func(s *Settings) *bool { return &s.MRCache }),
	},
	{
		name: "OFI_NCCL_DISABLE_DMABUF", fallback: "0",
		meaning: "Do not offer DMA-BUF registration to NCCL.",
		value:   bind(negatedFlag, func(s *Settings) *bool { return &s.DMABuf }),
	},
	{
		name: "OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK", fallback: "0",
		meaning: "Run without GPUDirect on a platform that should have it.",
		value:   bind(negatedFlag, func(s *Settings) *bool { return &s.RequireGPUDirect }),
	},
	{
		name: "OFI_NCCL_GDR_FLUSH_DISABLE", fallback: "0",
		meaning: "Skip the flush after a receive into GPU memory. Safe only where the hardware orders those writes itself.",
		value:   bind(negatedFlag, func(s *Settings) *bool { return &s.GPUFlush }),
	},
	{
		name: "OFI_NCCL_USE_IPV6_TCP", fallback: "1",
		meaning: "Let TCP use IPv6 addresses. NCCL_SOCKET_FAMILY wins if it names a version.",
		value:   bind(flag, func(s *Settings) *bool { return &s.IPv6 }),
	},
	{
		name: "OFI_NCCL_EXCLUDE_TCP_IF", fallback: "lo,docker0",
		meaning: "Interfaces that TCP skips, beside those of containers and hypervisors. Loopback is still used when it is named, or is all there is.",
		value:   bind(nameList, func(s *Settings) *[]string { return &s.ExcludeInterfaces }),
	},
	{
		name: "OFI_NCCL_PROGRESS_MODEL", fallback: "unspec",
		meaning: "The kind of progress to ask of the provider.",
		value:   bind(oneOf[ProgressModel](progressModelWords), func(s *Settings) *ProgressModel { return &s.ProgressModel }),
	},
}
