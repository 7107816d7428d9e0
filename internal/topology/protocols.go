package topology

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/weft/weft/internal/config"
)

const tornWrites = "the network may deliver a write out of order, which silently corrupts results under LL and LL128"

// collectives are those that NCCL_PROTO can set one by one.
var collectives = []string{"broadcast", "reduce", "allgather", "reducescatter", "allreduce"}

// Order is the largest aligned block of a write that a GPU never sees in part. LL
// polls a flag in each 8 bytes, and LL128 one in each 128.
type Order int

// The orders that matter to NCCL.
const (
	Unordered Order = 0
	Whole8    Order = 8
	Whole128  Order = 128
)

// Delivery says how bytes reach a receive buffer.
type Delivery struct {
	Provider  string
	Protocol  config.Protocol
	GPUDirect bool
	Promised  bool // the provider has promised to keep each 128 bytes whole
}

// Order returns what the provider has promised, or else what the platform's own
// stack relies on for the same kind of write, and the reason.
func (h *Host) Order(d Delivery) (Order, string) {
	provider, _, _ := strings.Cut(d.Provider, ";")
	writes := d.Protocol == config.ProtocolRDMA
	switch {
	case !d.GPUDirect:
		return Unordered, tornWrites
	case d.Promised:
		return Whole128, "the provider keeps each 128 bytes whole"
	case writes && provider == "verbs":
		return Whole128, "NCCL's own InfiniBand transport relies on the same writes"
	case writes && strings.HasPrefix(provider, "efa") && h.platform.orderedWrites:
		return Whole128, "aws-ofi-nccl relies on the same writes on " + h.product
	case provider == "cxi":
		return Whole8, "Slingshot keeps the 8 bytes of LL whole, and promises nothing for the 128 of LL128"
	}
	return Unordered, tornWrites
}

// LimitProtocols keeps NCCL off the protocols that need more order than there is.
// The user's own settings are kept, with a warning if they are unsafe. Call it
// during init, since NCCL reads NCCL_PROTO after that.
func LimitProtocols(order Order, reason string, log *slog.Logger) {
	if order == Whole128 {
		log.Info("NCCL may use LL and LL128: " + reason)
		return
	}
	safe, unsafe := "simple", []string{"ll", "ll128"}
	if order == Whole8 {
		safe, unsafe = "^LL128", []string{"ll128"}
	}
	switch chosen := config.Getenv("NCCL_PROTO"); {
	case chosen == "":
		config.Publish("NCCL_PROTO", safe)
		log.Info("set NCCL_PROTO=" + safe + ": " + reason)
	case slices.ContainsFunc(unsafe, func(protocol string) bool { return allows(chosen, protocol) }):
		log.Warn(fmt.Sprintf("NCCL_PROTO=%.200q is unsafe here: %s; unset it, or set it to %s", chosen, reason, safe))
	}
	if order == Whole8 {
		return
	}
	// Point-to-point traffic ignores NCCL_PROTO. These two put it on LL.
	for _, risky := range []struct {
		name  string
		value int64
	}{{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", 1}, {"NCCL_NET_SHARED_BUFFERS", 0}} {
		if text := config.Getenv(risky.name); text != "" && ncclInteger(text) == risky.value {
			log.Warn(fmt.Sprintf("%s=%.200q is unsafe here: it makes sends and receives use LL, and %s; unset it", risky.name, text, tornWrites))
		}
	}
}

// allows reports whether a value of NCCL_PROTO leaves a protocol on for any
// collective. The value is entries between semicolons, a later one overriding
// an earlier: "[collective:][^]protocol,...". NCCL trims no spaces.
func allows(setting, protocol string) bool {
	safe := make(map[string]bool)
	for _, entry := range tokens(strings.ToLower(setting), ';') {
		targets, parts := collectives, tokens(entry, ':')
		if len(parts) == 0 {
			continue
		}
		if len(parts) > 1 {
			targets, parts = parts[:1], parts[1:]
		}
		list, excluded := strings.CutPrefix(parts[0], "^")
		for _, collective := range targets {
			safe[collective] = slices.Contains(tokens(list, ','), protocol) == excluded
		}
	}
	return slices.ContainsFunc(collectives, func(collective string) bool { return !safe[collective] })
}

// tokens splits as strtok does, dropping what is empty.
func tokens(text string, separator rune) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == separator })
}

// ncclInteger reads the number that text begins with, as NCCL does: to NCCL,
// "true" and "off" are both 0.
func ncclInteger(text string) int64 {
	var n int64
	_, _ = fmt.Sscanf(text, "%v", &n)
	return n
}
