// Package plain keeps text from peers, files and settings from acting as anything but text.
// value.go reads a setting as people type or paste it.
package plain

import (
	"strconv"
	"strings"
	"unicode"
)

// Text escapes what could forge a line, drive a terminal or end a C string.
// The result is valid UTF-8.
func Text(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
