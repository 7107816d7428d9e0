package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Each sample was saved by the release that it is named after, from a job with a frozen rank. Never edit one.
func TestReportsOfReleasesOpenWhole(t *testing.T) {
	samples := must(filepath.Glob("testdata/inspect-*.json"))
	if len(samples) == 0 {
		t.Fatal("there is no sample")
	}
	for _, sample := range samples {
		saved := jsonValues(t, must(os.ReadFile(sample)))
		opened := jsonValues(t, []byte(command(t, nil, "inspect --json --older-than 0 "+sample, 0)))
		for path, value := range saved {
			if opened[path] != value {
				t.Errorf("%s: %s was %s, and opens as %q", sample, path, value, opened[path])
			}
		}
		command(t, nil, "inspect --verbose --older-than 0 "+sample, 0, "Holdup: rank 1", "It does not answer", "rail ", "peer node1")
	}
}

// jsonValues returns the text of every number, string and truth value in a document, by its path.
func jsonValues(t *testing.T, document []byte) map[string]string {
	values := make(map[string]string)
	var visit func(path string, text json.RawMessage)
	visit = func(path string, text json.RawMessage) {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		if json.Unmarshal(text, &object) != nil && json.Unmarshal(text, &array) != nil {
			values[path] = string(text)
		}
		for key, member := range object {
			visit(path+"."+key, member)
		}
		for i, element := range array {
			visit(fmt.Sprintf("%s[%d]", path, i), element)
		}
	}
	if visit("", document); len(values) < 2 {
		t.Fatalf("not a report: %s", document)
	}
	return values
}
