package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weft/weft/internal/base/plain"
)

// A syntax reads and writes one kind of value. Its parser is given text that
// is trimmed and not empty.
type syntax[T any] struct {
	accepts string // completes "use ..."
	parse   func(text string) (T, error)
	format  func(T) string
}

var errNotUnderstood = errors.New("not understood")

func oneOf[T ~uint8](words []string) syntax[T] {
	last := len(words) - 1
	return syntax[T]{
		accepts: strings.Join(words[:last], ", ") + " or " + words[last],
		format:  func(v T) string { return word(words, v) },
		parse: func(text string) (T, error) {
			i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) })
			if i < 0 {
				return 0, errNotUnderstood
			}
			return T(i), nil
		},
	}
}

// family ignores words that it does not know, as NCCL does, so that job scripts which say IPv4 or
// AF_INET4 still run.
var family = syntax[Family]{
	accepts: "AF_INET or AF_INET6",
	format:  func(f Family) string { return word(familyWords, f) },
	parse: func(text string) (Family, error) {
		f, _ := oneOf[Family](familyWords).parse(text)
		return f, nil
	},
}

// verbatim is for free text.
func verbatim(accepts string) syntax[string] {
	return syntax[string]{accepts, func(text string) (string, error) { return text, nil }, same}
}

// filter is a list in libfabric's or NCCL's syntax, which internal/fabric applies.
func filter(accepts string) syntax[string] {
	return syntax[string]{accepts, func(text string) (string, error) { return strings.Join(plain.Names(text), ","), nil }, same}
}

func same(text string) string { return text }

var (
	flag        = flagMeaning(true)
	negatedFlag = flagMeaning(false)
)

// flagMeaning is a switch that stores whenOn when it is on.
func flagMeaning(whenOn bool) syntax[bool] {
	return syntax[bool]{
		accepts: "1, true, yes or on; 0, false, no or off",
		parse: func(text string) (bool, error) {
			on, err := parseFlag(text)
			return on == whenOn, err
		},
		format: func(v bool) string {
			if v == whenOn {
				return "1"
			}
			return "0"
		},
	}
}

func parseFlag(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return false, errNotUnderstood
	}
	return n != 0, nil
}

func isOff(text string) bool {
	on, err := parseFlag(text)
	return err == nil && !on
}

func count(most int) syntax[int] {
	return syntax[int]{
		accepts: fmt.Sprintf("a number from 0 to %d", most),
		format:  strconv.Itoa,
		parse: func(text string) (int, error) {
			n, err := strconv.Atoi(text)
			if err != nil {
				return 0, errNotUnderstood
			}
			if n < 0 || n > most {
				return 0, errors.New("out of range")
			}
			return n, nil
		},
	}
}

var sizeOrOff = syntax[int]{
	accepts: "a size such as 8192, 8K or 8KiB, or -1",
	format:  strconv.Itoa,
	parse: func(text string) (int, error) {
		if text == "-1" || strings.EqualFold(text, "off") {
			return -1, nil
		}
		return ParseSize(text)
	},
}

var sizeUnits = map[string]int{
	"": 1, "b": 1,
	"k": 1 << 10, "kb": 1 << 10, "kib": 1 << 10,
	"m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20,
	"g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30,
}

// ParseSize reads a number of bytes, such as 65536, 64K or 64 KiB. Every unit
// is a power of 1024.
func ParseSize(text string) (int, error) {
	text = squeeze(text)
	digits := strings.TrimRightFunc(text, unicode.IsLetter)
	unit, known := sizeUnits[text[len(digits):]]
	n, err := strconv.Atoi(digits)
	switch {
	case errors.Is(err, strconv.ErrRange), err == nil && known && n > math.MaxInt/unit:
		return 0, errors.New("too large")
	case err != nil, !known, n < 0:
		return 0, errNotUnderstood
	}
	return n * unit, nil
}

// timeUnits has each word before those that it begins with.
var timeUnits = strings.NewReplacer("seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m", "hours", "h", "hour", "h")

var peerTimeout = syntax[time.Duration]{
	accepts: "0, or a time of at least " + LeastPeerTimeout.String() + " such as 10s or 2m; a bare number is seconds",
	format:  time.Duration.String,
	parse: func(text string) (time.Duration, error) {
		if isOff(text) {
			return 0, nil
		}
		text = squeeze(text)
		if _, err := strconv.ParseFloat(text, 64); err == nil {
			text += "s"
		}
		d, err := time.ParseDuration(timeUnits.Replace(text))
		if err != nil || !ValidPeerTimeout(d) {
			return 0, errNotUnderstood
		}
		return d, nil
	},
}

// squeeze lowers the case and drops the spaces of a number and its unit.
func squeeze(text string) string {
	fields := strings.Fields(strings.ToLower(text))
	if len(fields) == 2 && unicode.IsLetter(rune(fields[1][0])) {
		return fields[0] + fields[1]
	}
	return strings.Join(fields, " ")
}

var nameList = syntax[[]string]{
	accepts: "names, with commas",
	parse:   func(text string) ([]string, error) { return plain.Names(text), nil },
	format:  func(names []string) string { return strings.Join(names, ",") },
}

var railGroups = syntax[[][]string]{
	accepts: "NIC names, with commas within a device and semicolons between devices: eth0,eth1;eth2,eth3",
	parse:   parseRailGroups,
	format: func(groups [][]string) string {
		texts := make([]string, len(groups))
		for i, group := range groups {
			texts[i] = nameList.format(group)
		}
		return strings.Join(texts, ";")
	},
}

func parseRailGroups(text string) ([][]string, error) {
	var groups [][]string
	for part := range strings.SplitSeq(text, ";") {
		group := plain.Names(part)
		if len(group) > MaxRails {
			return nil, fmt.Errorf("a device has at most %d rails, not %d", MaxRails, len(group))
		}
		if len(group) > 0 {
			groups = append(groups, group)
		}
	}
	if groups == nil {
		return nil, errors.New("names no NIC")
	}
	return groups, nil
}

var listenAddress = syntax[string]{
	accepts: "port or host:port",
	format:  same,
	parse: func(text string) (string, error) {
		if isOff(text) {
			return "", nil
		}
		if !strings.Contains(text, ":") {
			text = ":" + text
		}
		return parseAddress(text, "127.0.0.1")
	},
}

var folderOrOff = syntax[string]{
	accepts: "an absolute path, or off",
	format:  func(path string) string { return cmp.Or(path, "off") },
	parse: func(text string) (string, error) {
		if isOff(text) {
			return "", nil
		}
		if !strings.HasPrefix(text, "/") {
			return "", errNotUnderstood
		}
		return text, nil
	},
}

var dialAddresses = syntax[string]{
	accepts: "host:port, or several with commas between them",
	format:  same,
	parse: func(text string) (string, error) {
		addresses, err := ParseAddresses(text)
		return strings.Join(addresses, ","), err
	},
}

// ParseAddresses reads one host:port or more. It allows the tcp:// that PyTorch puts in front.
func ParseAddresses(text string) (addresses []string, err error) {
	for item := range strings.SplitSeq(strings.TrimSuffix(plain.Value(text), ","), ",") {
		address, err := parseAddress(strings.TrimPrefix(strings.Trim(item, ` "'`), "tcp://"), "")
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func parseAddress(text, defaultHost string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return "", errNotUnderstood
	}
	host, port = cmp.Or(strings.TrimSpace(host), defaultHost), strings.TrimSpace(port)
	if host == "" {
		return "", errors.New("names no host")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("needs a port from 1 to 65535")
	}
	return net.JoinHostPort(host, port), nil
}
