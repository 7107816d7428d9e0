package plain

import "testing"

func TestValue(t *testing.T) {
	for typed, want := range map[string]string{
		"\ufeff eth0\u200b\r\n":     "eth0",
		`"eth0,eth1"  # the fabric`: "eth0,eth1",
		"“10\u00a0s”":               "10 s",
		"' rdma '":                  "rdma",
		`""`:                        "",
		"–1":                        "-1",
		"ｅｔｈ０，ｅｔｈ１":                 "eth0,eth1",
		"30 #30 s\r\n":              "30",
		"/data/a–b":                 "/data/a–b",
		"a#b":                       "a#b",
		"'tis":                      "'tis",
	} {
		if got := Value(typed); got != want {
			t.Errorf("%q became %q, want %q", typed, got, want)
		}
	}
}

func TestLabel(t *testing.T) {
	if got := Label(`"run #3" # the third`); got != "run #3" {
		t.Errorf("got %q", got)
	}
}
