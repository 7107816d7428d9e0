package record

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTextArrivesAsTextAndTheRestIsLeft(t *testing.T) {
	var stream bytes.Buffer
	if err := Write(&stream, Text("é\x1b[2J\n")); err != nil {
		t.Fatal(err)
	}
	stream.WriteString("rest")
	got, err := Read[Text](&stream, Small)
	if err != nil || got != `é\x1b[2J\n` || stream.String() != "rest" {
		t.Fatalf("got %q, %v, leaving %q", got, err, &stream)
	}
}

func TestBadRecords(t *testing.T) {
	for input, want := range map[string]error{
		"GET / HTTP/1.1\r\n":          ErrForeign,
		mark + "\xff\xff\xff\xff":     ErrForeign,
		mark + "\x00\x00\x00\x01{":    ErrForeign,
		mark + "\x00\x00\x00\x09\"ab": io.ErrUnexpectedEOF,
		"":                            io.EOF,
	} {
		if _, err := Read[Text](strings.NewReader(input), Small); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", input, err, want)
		}
	}
}
