// Package hang works out, for `weft inspect`, which processes of a job the others are waiting for.
// Read holdup.go first, which follows their requests. report.go parses what they reported, and
// collective.go compares the calls that they are in.
package hang

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf16"

	"github.com/weft/weft/internal/monitor/inspect"
)

// Report is what `weft inspect --json` prints. Its JSON form is kept for good.
type Report struct {
	Processes []inspect.Process `json:"processes"`
	Holdups   []Holdup          `json:"holdups"`
}

const reportsHint = "expected the output of `weft inspect --json`"

var (
	byteOrderMark = []byte("\ufeff")
	// label is what pdsh, clush or srun --label puts before each line.
	label = regexp.MustCompile(`(?m)^ *[\w.-]+: `)
)

// Parse returns the processes of one or more reports, one after another.
func Parse(data []byte) ([]inspect.Process, error) {
	data = label.ReplaceAll(bytes.ReplaceAll(asUTF8(data), byteOrderMark, nil), nil)
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("it is empty; " + reportsHint)
	}
	var processes []inspect.Process
	for rest := bytes.TrimSpace(data); len(rest) > 0; {
		var report Report
		decoder := json.NewDecoder(bytes.NewReader(rest))
		err := decoder.Decode(&report)
		if err == nil {
			err = report.check()
		}
		if err != nil {
			at := bytes.Count(bytes.TrimSuffix(bytes.TrimRight(data, " \t\r\n"), rest), []byte("\n")) + 1
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at += bytes.Count(rest[:max(syntax.Offset-1, 0)], []byte("\n"))
			}
			return nil, fmt.Errorf("line %d: %w; %s", at, err, reportsHint)
		}
		processes = append(processes, report.Processes...)
		rest = bytes.TrimSpace(rest[decoder.InputOffset():])
	}
	return processes, nil
}

func (r Report) check() error {
	if r.Processes == nil {
		return errors.New(`"processes" is missing`)
	}
	if slices.ContainsFunc(r.Processes, func(p inspect.Process) bool { return p.Instance == "" }) {
		return errors.New(`a process has no "instance"`)
	}
	return nil
}

// asUTF8 reads the UTF-16 that PowerShell makes of ssh's output.
func asUTF8(data []byte) []byte {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && order.Uint16(data) == 0xfeff {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			return []byte(string(utf16.Decode(units)))
		}
	}
	return data
}

// Distinct keeps the last report of each process, where the first stood.
func Distinct(processes []inspect.Process) []inspect.Process {
	distinct, place := []inspect.Process{}, make(map[string]int)
	for _, p := range processes {
		if i, seen := place[p.Instance]; seen {
			distinct[i] = p
		} else {
			place[p.Instance], distinct = len(distinct), append(distinct, p)
		}
	}
	return distinct
}
