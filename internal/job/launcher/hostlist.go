package launcher

import (
	"fmt"
	"strconv"
	"strings"
)

// mostHosts bounds the expansion of a host list.
const mostHosts = 1 << 16

// expandHosts spells out a Slurm host list, such as "rack[1-2]-gpu[007,010-012],login".
func expandHosts(list string) []string {
	var hosts []string
	stems := []string{""} // the beginnings of the names in the current item
	for list += ","; len(hosts) < mostHosts; {
		end := strings.IndexAny(list, ",[")
		if end < 0 {
			break
		}
		text, mark := strings.TrimSpace(list[:end]), list[end]
		stems, list = product(stems, []string{text}), list[end+1:]
		if mark == '[' {
			text, list, _ = strings.Cut(list, "]")
			stems = product(stems, expandNumbers(text))
			continue
		}
		if len(stems) > 0 && stems[0] != "" {
			hosts = append(hosts, stems...)
		}
		stems = []string{""}
	}
	return hosts
}

// expandNumbers spells out "007,010-012", and keeps the leading zeros.
func expandNumbers(ranges string) []string {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, _ := strings.Cut(item, "-")
		numbers = append(numbers, from)
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to) // 0 for a single number
		for n := first; n < last && len(numbers) < mostHosts; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(from), n+1))
		}
	}
	return numbers
}

// product joins each stem with each ending.
func product(stems, endings []string) []string {
	var names []string
	for _, stem := range stems {
		for _, ending := range endings[:min(len(endings), mostHosts-len(names))] {
			names = append(names, stem+ending)
		}
	}
	return names
}
