package fabric

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Need is the way of moving bulk data that a provider must offer.
type Need uint8

// The needs. NeedAny is met by either of the others.
const (
	NeedAny Need = iota
	NeedWrite
	NeedTagged
)

// Progress is the progress model to ask of the provider.
type Progress uint8

// The models. weft polls under each of them.
const (
	ProgressUnspecified Progress = iota
	ProgressAuto
	ProgressManual
)

// Query says what Discover is to look for. The zero value takes the best there is.
type Query struct {
	Provider string // in FI_PROVIDER's syntax; empty: that variable's value
	Need     Need
	Progress Progress

	DeviceMemory bool  // prefer a configuration with FI_HMEM
	Iface        Iface // whose device memory that is; CUDA unless it says ROCm
	GPU          GPU   // its driver, if regions are to be registered on any thread

	// The rest chooses among TCP's interfaces. FI_TCP_IFACE and FI_NET_IFACE
	// go before Named, which goes before Interfaces, and that before Exclude.
	Named      []string // exact names, such as those of the rails
	Interfaces string   // in NCCL_SOCKET_IFNAME's syntax
	Exclude    []string // exact names
	Root       string   // NCCL_COMM_ID: a host:port whose subnet is preferred
	NoIPv4     bool
	NoIPv6     bool

	// Publish, if set, sets a variable in the environment. Discover calls it
	// before libfabric first runs, and overrides nothing that the user chose.
	Publish func(name, value string)
}

// Discovery is what Discover found.
type Discovery struct {
	NICs       []*NIC       // of one provider, each once, by name
	PassedOver []PassedOver // the providers that rank higher
	Library    string       // the loaded libfabric's version: "1.17"
	API        string       // the version that weft asked of it
}

// Close frees libfabric's descriptions of the NICs, after all that was opened from them.
func (d Discovery) Close() { free(d.NICs...) }

// PassedOver says why a provider was not taken.
type PassedOver struct{ Provider, Reason string }

func (p PassedOver) String() string { return p.Provider + ": " + p.Reason }

// ErrNoProvider is wrapped by Discover's error when no provider will do.
var ErrNoProvider = errors.New("no usable libfabric provider")

// Discover chooses the best provider that meets the query and lists its NICs.
// It leaves nothing open. With an error it still says what it passed over.
func Discover(q Query) (Discovery, error) {
	library := loadedVersion()
	found := Discovery{Library: library.String()}
	api, err := negotiate(library)
	if err != nil {
		return found, err
	}
	found.API = api.String()
	if q.Provider == "" {
		q.Provider = getenv("FI_PROVIDER")
	}
	if q.Publish != nil {
		q.publishDefaults(api)
	}
	loaded, err := loadedProviders(api)
	if err != nil {
		return found, fmt.Errorf("list the providers of libfabric %s: %w", library, err)
	}
	closeDescriptorsOnExec()
	for _, p := range candidates(q.Provider) {
		switch {
		case p.before != 0 && api >= p.before:
			continue
		case !slices.Contains(loaded, p.core()):
			err = errors.New("not in this libfabric, or it found no device")
		case api < p.since:
			err = fmt.Errorf("needs libfabric %s", p.since)
		default:
			if found.NICs, err = p.discover(q, api); err == nil {
				return found, nil
			}
		}
		found.PassedOver = append(found.PassedOver, PassedOver{p.name, err.Error()})
		if errors.Is(err, errNoInterface) {
			// A setting has ruled out every interface. Going on to shm would hide that mistake
			// until the job first tried to reach another host.
			return found, fmt.Errorf("%w: %s: %w", ErrNoProvider, p.name, err)
		}
	}
	return found, found.failure(q)
}

func (d Discovery) failure(q Query) error {
	var reasons []string
	for _, p := range d.PassedOver {
		reasons = append(reasons, p.String())
	}
	cure := "fi_info lists what it offers"
	if q.Provider != "" {
		cure = fmt.Sprintf("correct or unset FI_PROVIDER=%q; %s", q.Provider, cure)
	}
	return fmt.Errorf("%w in libfabric %s (%s): %s", ErrNoProvider, d.Library, strings.Join(reasons, "; "), cure)
}

// discover lists the provider's NICs, in the richest configuration that meets the query.
func (p provider) discover(q Query, api version) ([]*NIC, error) {
	if p.name == "shm" {
		if err := prepareSHM(); err != nil {
			return nil, err
		}
	}
	if p.name == "verbs" {
		q.Need = NeedWrite // verbs has no tags, though settings that were made for ofi_rxm ask for them
	}
	var unmet error
	for _, r := range p.requests(q) {
		nics, err := p.ask(q, api, r)
		if errors.Is(err, errNoAnswer) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if nics[0].isEFA() {
			if err := probeEFA(nics); err != nil {
				free(nics...)
				return nil, err
			}
		}
		var fit []*NIC
		for _, nic := range nics {
			if q.Need.unmetBy(nic) {
				free(nic)
			} else {
				fit = append(fit, nic)
			}
		}
		if len(fit) > 0 {
			return fit, nil
		}
		unmet = fmt.Errorf("its NICs lack %s", q.Need)
	}
	if unmet != nil {
		return nil, unmet
	}
	if filter := getenv("FI_PROVIDER"); p.hiddenBy(filter) {
		return nil, fmt.Errorf("FI_PROVIDER=%q hides it", filter)
	}
	if p.name == "shm" {
		return nil, noRoomForSHM()
	}
	return nil, fmt.Errorf("no NIC offers reliable messages and %s", q.Need)
}

func (n Need) unmetBy(nic *NIC) bool {
	met := nic.Traits.Write && n != NeedTagged || nic.Traits.Tagged && n != NeedWrite
	return !met
}

func (n Need) String() string {
	const write, tagged = "native writes with completion data", "tagged messages"
	switch n {
	case NeedWrite:
		return write
	case NeedTagged:
		return tagged
	default:
		return write + " or " + tagged
	}
}
