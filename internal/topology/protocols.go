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

// LimitProtocols keeps NCCL off LL and LL128, unless every device keeps each
// aligned 128 bytes whole. The user's own settings are kept, with a warning if
// they are unsafe. Call it during init, since NCCL reads NCCL_PROTO after that.
func LimitProtocols(whole128 bool, log *slog.Logger) {
	if whole128 {
		return
	}
	switch chosen := config.Getenv("NCCL_PROTO"); {
	case chosen == "":
		config.Publish("NCCL_PROTO", "simple")
		log.Info("set NCCL_PROTO=simple: " + tornWrites)
	case allowsLL(chosen):
		log.Warn(fmt.Sprintf("NCCL_PROTO=%.200q is unsafe here: %s; unset it, or set it to simple", chosen, tornWrites))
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

// allowsLL reports whether a value of NCCL_PROTO leaves LL or LL128 on for any
// collective. The value is entries between semicolons, a later one overriding
// an earlier: "[collective:][^]protocol,...". NCCL trims no spaces.
func allowsLL(setting string) bool {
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
		names := tokens(list, ',')
		ll, ll128 := slices.Contains(names, "ll") != excluded, slices.Contains(names, "ll128") != excluded
		for _, collective := range targets {
			safe[collective] = !ll && !ll128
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
