package plain

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		`nœud-1 "100%" it's`: `nœud-1 "100%" it's`,
		"a\nb\r\t\x00":       `a\nb\r\t\x00`,
		"\x1b[2J\u009b":      `\x1b[2J\u009b`,
		"\u202eright":        `\u202eright`,
		"\xff":               "\ufffd",
	} {
		if got := Text(text); got != want {
			t.Errorf("%q became %q, not %q", text, got, want)
		}
	}
}
