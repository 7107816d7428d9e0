package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// ncclFiles is what became of NCCL's configuration files.
type ncclFiles struct{ read, warnings []string }

// loadNCCLFiles adds the variables of NCCL's configuration files to the
// environment, where the plugin would meet them. As in NCCL, the environment
// goes before the user's file, and that before the host's.
var loadNCCLFiles = sync.OnceValue(func() (files ncclFiles) {
	named := os.Getenv("NCCL_CONF_FILE")
	for _, file := range []string{cmp.Or(named, filepath.Join(os.Getenv("HOME"), ".nccl.conf")), "/etc/nccl.conf"} {
		if err := loadNCCLFile(file); err == nil {
			files.read = append(files.read, file)
		} else if file == named || !errors.Is(err, fs.ErrNotExist) {
			files.warnings = append(files.warnings, "NCCL would pass over a file of settings: "+err.Error())
		}
	}
	return files
})

func loadNCCLFile(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if strings.ContainsRune(string(text), 0) {
		return errors.New(file + " is UTF-16, or not text; save it as UTF-8")
	}
	for line := range strings.Lines(string(text)) {
		name, value, assigns := strings.Cut(strings.TrimRight(line, "\r\n"), "=")
		if _, set := os.LookupEnv(name); assigns && !set && !strings.HasPrefix(name, "#") {
			_ = os.Setenv(name, value) // NCCL passes over a bad name too
		}
	}
	return nil
}
