package main

import (
	"encoding/csv"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	ncclName = regexp.MustCompile(`\bnccl\w+`)
	wordEnd  = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// One declaration serves every version of these.
	unversioned = regexp.MustCompile(`(device_handle|comm_config|attr)_v\d+`)
	// weft only passes these on, so it declares no fields for them.
	opaque = regexp.MustCompile(`^ncclNet(DeviceHandle|CommAttr|Attr)_`)
)

// ourName turns one of NCCL's identifiers into the one that the headers use.
func ourName(name string) string {
	name = strings.ToLower(wordEnd.ReplaceAllString(name, "${1}_${2}"))
	return unversioned.ReplaceAllString(name, "$1")
}

// TestDeclarationsMatchNCCL compiles an assertion for each figure that was measured in NCCL's own headers.
func TestDeclarationsMatchNCCL(t *testing.T) {
	file, err := os.Open("testdata/nccl-abi-layout.tsv")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	table := csv.NewReader(file)
	table.Comma = '\t'
	rows, err := table.ReadAll()
	if err != nil {
		t.Fatal(err)
	}

	var program strings.Builder
	assert := func(format string, args ...any) {
		fmt.Fprintf(&program, "_Static_assert(%[1]s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	program.WriteString("#include \"shim/nccl_rma.h\"\n")
	constants := make(map[string]string)
	for _, row := range rows[1:] {
		owner, field, cType, offset, size, value := ourName(row[0]), ourName(row[1]), row[2], row[3], row[4], row[5]
		switch {
		case opaque.MatchString(row[0]):
		case owner == "(constant)":
			constants[strings.ToUpper(field)] = value
		case field == "(total)":
			assert("sizeof(%s) == %s", owner, size)
		default:
			assert("offsetof(%s, %s) == %s", owner, field, offset)
			assert("__builtin_types_compatible_p(__typeof__(((%s *)0)->%s), %s)",
				owner, field, ncclName.ReplaceAllStringFunc(cType, ourName))
		}
	}
	for _, name := range declaredConstants(t, "nccl_codes.h", "shim/nccl.h", "shim/nccl_rma.h") {
		assert("%s == %s", name, constants[name])
	}

	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(program.String())
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func declaredConstants(t *testing.T, headers ...string) (names []string) {
	for _, header := range headers {
		text, err := os.ReadFile(header)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`(NCCL_\w+) = `).FindAllSubmatch(text, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}
