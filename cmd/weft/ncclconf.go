package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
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
	for _, file := range ncclFilePaths(named) {
		if err := files.load(file); err == nil {
			files.read = append(files.read, file)
		} else if file == named || !errors.Is(err, fs.ErrNotExist) {
			files.warnings = append(files.warnings, "NCCL would pass over a file of settings: "+err.Error())
		}
	}
	return files
})

// ncclFilePaths takes the user's home from the password database, since NCCL ignores HOME.
func ncclFilePaths(named string) []string {
	const ofHost = "/etc/nccl.conf"
	if named != "" {
		return []string{named, ofHost}
	}
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil && account.HomeDir != "" {
		return []string{filepath.Join(account.HomeDir, ".nccl.conf"), ofHost}
	}
	return []string{ofHost}
}

func (files *ncclFiles) load(file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if strings.ContainsRune(string(text), 0) {
		return errors.New(file + " is UTF-16, or not text; save it as UTF-8")
	}
	var spoilt []string
	for line := range strings.Lines(string(text)) {
		name, value, assigns := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if _, set := os.LookupEnv(name); assigns && !set && !strings.HasPrefix(name, "#") {
			// NCCL keeps a carriage return as part of the value. Only weft's own settings forgive it.
			if strings.HasPrefix(name, "WEFT_") {
				value = strings.TrimRight(value, "\r")
			} else if strings.HasSuffix(value, "\r") {
				spoilt = append(spoilt, name)
			}
			_ = os.Setenv(name, value) // NCCL passes over a bad name too
		}
	}
	if spoilt != nil {
		files.warnings = append(files.warnings, fmt.Sprintf("%s has Windows line ends, which NCCL takes as part of the value of %.200s: convert it with dos2unix",
			file, strings.Join(spoilt, ", ")))
	}
	return nil
}
