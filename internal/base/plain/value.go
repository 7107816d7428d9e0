package plain

import (
	"regexp"
	"strings"
	"unicode"
)

// These match a remark after a value, and after a label.
var (
	comment      = regexp.MustCompile(`\s#.*$`)
	labelComment = regexp.MustCompile(`\s#(\D.*)?$`)
)

// quotes are the plain ones, and those that editors and web pages put in their place.
const quotes = "\"'`“”„‘’"

// Value returns the value of a setting as its author meant it. A shell would have removed
// quotes and comments, but nccl.conf, Docker's --env-file and YAML pass them
// on, and text from a web page or from Windows brings invisible characters.
func Value(text string) string { return clean(text, comment) }

// Label is Value for the name of a job, where "run #3" has no comment.
func Label(text string) string { return clean(text, labelComment) }

func clean(text string, remark *regexp.Regexp) string {
	isPath := strings.Contains(text, "/")
	text = strings.Map(func(r rune) rune {
		switch {
		case unicode.Is(unicode.Cf, r): // byte order marks, spaces of no width
			return -1
		case unicode.Is(unicode.Zs, r):
			return ' '
		case isPath: // a folder's name may really hold what follows
		case r == '−' || unicode.Is(unicode.Pd, r):
			return '-'
		case '！' <= r && r <= '～': // ASCII in full width, from East Asian keyboards
			return r - '！' + '!'
		}
		return r
	}, text)
	text = strings.TrimSpace(remark.ReplaceAllString(strings.TrimRight(text, "\r\n"), ""))
	if inner := strings.TrimLeft(text, quotes); inner != text && strings.TrimRight(text, quotes) != text {
		return strings.TrimSpace(strings.TrimRight(inner, quotes))
	}
	return text
}

// Names splits a list at commas and spaces. It drops the quotes and brackets of
// one that was written for Python or YAML.
func Names(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(",[]"+quotes, r) })
}
