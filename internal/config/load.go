package config

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/base/plain"
)

// Default returns the settings of an empty environment.
func Default() Settings {
	var s Settings
	for _, row := range table {
		if row.fallback == "" {
			continue
		}
		if err := row.parse(&s, row.fallback); err != nil {
			panic("config: bad default for " + row.name)
		}
	}
	return s
}

// Load reads the settings from the C environment. The warnings are about
// variables that were ignored. The error names every wrong value, and the
// settings that come with it hold the defaults in their place.
func Load() (s Settings, warnings []string, err error) {
	return load(environment())
}

func load(env map[string]string) (s Settings, warnings []string, err error) {
	s = Default()
	for _, row := range table {
		text := valueOf(env, row.name)
		if text == "" {
			continue
		}
		next := s
		if cause := row.parse(&next, text); cause != nil {
			err = errors.Join(err, fmt.Errorf("%s=%.200q: %w; use %s", row.name, text, cause, row.accepts))
			continue
		}
		if current := row.show(&s); row.yieldsTo != "" && current != row.fallback {
			if row.show(&next) != current {
				warnings = append(warnings, fmt.Sprintf("%s=%s is ignored, because %s=%s", row.name, text, row.yieldsTo, current))
			}
			continue
		}
		s = next
	}
	return s, append(warnings, unknownNames(env)...), err
}

func valueOf(env map[string]string, name string) string {
	if name == "WEFT_JOB" {
		return plain.Label(env[name])
	}
	return plain.Value(env[name])
}

// Where a value came from.
const (
	OriginDefault     = "default"
	OriginEnvironment = "environment"
	OriginPlatform    = "platform"
)

// An Entry describes one setting and its value.
type Entry struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Origin  string `json:"origin"`
	Default string `json:"default"`
	Accepts string `json:"accepts"`
	Meaning string `json:"meaning"`
}

// Describe lists every setting with its value in s. A value that neither the
// environment nor the defaults account for is the platform's.
func Describe(s Settings) []Entry {
	return describe(s, environment())
}

func describe(s Settings, env map[string]string) []Entry {
	defaults := Default()
	loaded, _, _ := load(env)
	entries := make([]Entry, len(table))
	for i, row := range table {
		value, origin := row.show(&s), OriginDefault
		text, scratch := valueOf(env, row.name), defaults
		switch {
		case value != row.show(&loaded):
			origin = OriginPlatform
		case value != row.show(&defaults), text != "" && row.parse(&scratch, text) == nil:
			origin = OriginEnvironment
		}
		entries[i] = Entry{row.name, value, origin, row.fallback, row.accepts, row.meaning}
	}
	return entries
}
