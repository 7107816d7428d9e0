package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"slices"
	"strings"
	"unsafe"
)

// capabilities is a set of libfabric's capability bits.
type capabilities uint64

const (
	capMessages capabilities = C.FI_MSG | C.FI_SEND | C.FI_RECV
	capTagged   capabilities = C.FI_TAGGED
	capRead     capabilities = C.FI_RMA | C.FI_READ | C.FI_REMOTE_READ
	capWrite    capabilities = C.FI_RMA | C.FI_WRITE | C.FI_REMOTE_WRITE
	capDevice   capabilities = C.FI_HMEM
)

var errNoAnswer = errors.New("libfabric has no such configuration")

// request is what one call of fi_getinfo asks for.
type request struct {
	caps     capabilities
	rxCQData bool
}

// requests lists what to ask of the provider, best first. Most grant the first.
func (p provider) requests(q Query) []request {
	const writes, tags = capMessages | capWrite | capRead, capMessages | capTagged
	hasTags := p.fabric != "efa-direct" && p.name != "verbs"
	var host []request
	if hasTags {
		host = append(host, request{caps: writes | tags})
	}
	if q.Need != NeedTagged {
		// FI_RX_CQ_DATA is offered only in a second request, because efa-direct takes it whenever
		// it is offered, even where it has no need to.
		host = append(host, request{caps: writes}, request{caps: writes, rxCQData: true})
	}
	if q.Need != NeedWrite && hasTags {
		host = append(host, request{caps: tags | capRead}, request{caps: tags})
	}
	if !q.DeviceMemory || p.sockets {
		return host
	}
	device := slices.Clone(host)
	for i := range device {
		device[i].caps |= capDevice
	}
	return append(device, host...)
}

// loadedProviders names the providers in the library, without waking any of them.
func loadedProviders(api version) ([]string, error) {
	list, err := getinfo(api, C.FI_PROV_ATTR_ONLY, nil)
	if err != nil {
		return nil, err
	}
	defer C.fi_freeinfo(list)
	var names []string
	for info := list; info != nil; info = info.next {
		names = append(names, strings.ToLower(C.GoString(info.fabric_attr.prov_name)))
	}
	return names, nil
}

func getinfo(api version, flags C.uint64_t, hints *C.struct_fi_info) (list *C.struct_fi_info, err error) {
	var status C.int
	keepingSignals(func() { status = C.fi_getinfo(C.uint32_t(api), nil, nil, flags, hints, &list) })
	if status == -C.FI_ENODATA {
		return nil, errNoAnswer
	}
	return list, check("fi_getinfo", status)
}

// ask makes one call of fi_getinfo, and returns the NICs that the query wants of its answers.
func (p provider) ask(q Query, api version, r request) ([]*NIC, error) {
	hints := C.fi_allocinfo()
	if hints == nil {
		return nil, check("fi_allocinfo", -C.FI_ENOMEM)
	}
	defer C.fi_freeinfo(hints)
	p.fillHints(hints, q, r)
	list, err := getinfo(api, C.uint64_t(p.getinfoFlags(getenv("FI_PROVIDER"))), hints)
	if err != nil {
		return nil, err
	}
	defer C.fi_freeinfo(list)

	var infos []*C.struct_fi_info
	var offers []offer
	for info := list; info != nil; info = info.next {
		if p.gave(info) && !p.lacksAddress(info) {
			offers = append(offers, offerOf(info, len(infos)))
			infos = append(infos, info)
		}
	}
	if len(offers) == 0 {
		return nil, errNoAnswer
	}
	if p.sockets {
		place(offers, q.Root)
		if offers, err = q.chooseInterfaces(offers, ifaceVariable(p)); err != nil {
			return nil, err
		}
	} else {
		offers = best(offers, offer.rank) // all NICs keep one kind of address, so that they can reach each other
	}
	var nics []*NIC
	for _, o := range eachOnce(offers) {
		nic, err := newNIC(p, infos[o.index], q)
		if err != nil {
			free(nics...)
			return nil, err
		}
		nic.subnet, nic.Caveat, nics = o.prefix, o.caveat, append(nics, nic)
	}
	return nics, nil
}

// fillHints offers every mode that weft can obey. The provider keeps those it needs.
func (p provider) fillHints(hints *C.struct_fi_info, q Query, r request) {
	hints.caps = C.uint64_t(r.caps)
	hints.mode = C.FI_CONTEXT | C.FI_CONTEXT2
	if r.rxCQData {
		hints.mode |= C.FI_RX_CQ_DATA
	}
	hints.ep_attr._type = C.FI_EP_RDM
	if p.dials {
		hints.ep_attr._type, hints.ep_attr.rx_ctx_cnt = C.FI_EP_MSG, C.FI_SHARED_CONTEXT
	}

	domain := hints.domain_attr
	domain.threading = C.FI_THREAD_SAFE
	domain.mr_mode = C.FI_MR_LOCAL | C.FI_MR_ENDPOINT | C.FI_MR_VIRT_ADDR | C.FI_MR_ALLOCATED | C.FI_MR_PROV_KEY
	if r.caps&capDevice != 0 {
		domain.mr_mode |= C.FI_MR_HMEM
	}
	if r.caps&capWrite == capWrite {
		domain.cq_data_size = 4
	}
	switch q.Progress {
	case ProgressAuto:
		domain.control_progress, domain.data_progress = C.FI_PROGRESS_AUTO, C.FI_PROGRESS_AUTO
	case ProgressManual:
		domain.control_progress, domain.data_progress = C.FI_PROGRESS_MANUAL, C.FI_PROGRESS_MANUAL
	case ProgressUnspecified:
	}

	name := p.libfabricName()
	if name == p.core() {
		name += ";^ofi_rxm;^ofi_rxd;^ofi_mrail" // or each of these layers would query the provider again
	}
	hints.fabric_attr.prov_name = C.CString(name)
	if p.fabric != "" {
		hints.fabric_attr.name = C.CString(p.fabric)
	}
}

// gave reports whether an answer is from exactly this provider.
func (p provider) gave(info *C.struct_fi_info) bool {
	direct := C.GoString(info.fabric_attr.name) == "efa-direct"
	return strings.EqualFold(C.GoString(info.fabric_attr.prov_name), p.libfabricName()) &&
		direct == (p.fabric == "efa-direct")
}

// lacksAddress reports whether an answer is a RoCE port without an IP address. verbs
// offers it by its GID, on which the kernel lets only InfiniBand listen.
func (p provider) lacksAddress(info *C.struct_fi_info) bool {
	return p.name == "verbs" && !offerOf(info, 0).ip.IsValid() &&
		info.nic != nil && info.nic.link_attr != nil && C.GoString(info.nic.link_attr.network_type) == "Ethernet"
}

func offerOf(info *C.struct_fi_info, index int) offer {
	o := offer{index: index, name: C.GoString(info.domain_attr.name)}
	if isSocketFormat(info.addr_format) && info.src_addr != nil {
		at, _ := socketAddress(unsafe.Slice((*byte)(info.src_addr), info.src_addrlen))
		o.ip = at.Addr()
	}
	return o
}

func isSocketFormat(format C.uint32_t) bool {
	return format == C.FI_SOCKADDR || format == C.FI_SOCKADDR_IN || format == C.FI_SOCKADDR_IN6
}
