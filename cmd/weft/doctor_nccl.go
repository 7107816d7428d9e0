package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const pluginFile = "libnccl-net-weft.so"

// fileNames returns what NCCL would try to open for the value of a variable such as NCCL_NET_PLUGIN.
func fileNames(prefix, value string) []string {
	switch {
	case value == "":
		return []string{prefix + ".so"}
	case strings.Contains(value, "/"), strings.HasPrefix(value, "lib") && strings.HasSuffix(value, ".so"):
		return []string{value}
	}
	return []string{value, prefix + "-" + value + ".so"}
}

// findLibrary returns the first of the names that loads, or else why the last did not.
func findLibrary(ctx context.Context, names []string, flags ...string) (found loadResult) {
	for _, name := range names {
		var err error
		if found, err = askSelf[loadResult](ctx, slices.Concat([]string{loadCommand}, flags, []string{"--", name})...); err != nil {
			found.Error = "loading " + name + " ended the process: " + err.Error()
		}
		if found.Path != "" {
			break
		}
	}
	return found
}

// checkPlugin fails only if the job asks for weft. Otherwise the host may serve Go programs alone.
func (d *diagnosis) checkPlugin(ctx context.Context, start bool) {
	const check = "plugin"
	setting, network := os.Getenv("NCCL_NET_PLUGIN"), os.Getenv("NCCL_NET")
	if strings.EqualFold(setting, "none") {
		d.add(finding{check, checkWarning, "NCCL_NET_PLUGIN=none tells NCCL to load no plugin", pluginCure()})
		return
	}
	var names []string
	for value := range strings.SplitSeq(setting, ",") {
		names = append(names, fileNames("libnccl-net", value)...)
	}
	found := findLibrary(ctx, names, fmt.Sprint("--start=", start))
	severity := checkWarning
	if setting != "" || strings.EqualFold(network, "weft") {
		severity = checkFailed
	}
	switch {
	case found.Path == "":
		d.add(finding{check, severity, "NCCL would not find weft, and would fall back on its own transports without a word: " + found.Error, pluginCure()})
	case found.Name == "":
		d.add(finding{check, severity, "NCCL would load " + found.Path + ", which is not weft", pluginCure()})
	case found.Error != "":
		d.add(finding{check, checkFailed, found.Path + " does not start: " + found.Error, troubleshooting})
	case network != "" && !strings.EqualFold(network, found.Name):
		d.add(finding{check, checkFailed, fmt.Sprintf("NCCL would load %s and pass it over, as NCCL_NET=%s", found.Path, network), "unset NCCL_NET, or set it to weft"})
	default:
		d.passf(check, "NCCL would load %s, under the name %s", found.Path, found.Name)
	}
}

// pluginCure looks for the plugin that was built or installed with this program.
func pluginCure() string {
	self, _ := os.Executable() // without it, the cure is the general one
	for _, relative := range []string{".", "../lib", "../lib64"} {
		dir := filepath.Join(filepath.Dir(self), relative)
		if _, err := os.Stat(filepath.Join(dir, pluginFile)); err == nil {
			return fmt.Sprintf(`export NCCL_NET_PLUGIN=weft NCCL_NET=weft LD_LIBRARY_PATH="%s${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"`, dir)
		}
	}
	return "install the plugin (make install), put its folder in LD_LIBRARY_PATH and set NCCL_NET_PLUGIN=weft NCCL_NET=weft"
}

func (d *diagnosis) checkTuner(ctx context.Context) {
	const check, cure = "tuner", "name the tuner's own library, by its full path, or unset NCCL_TUNER_PLUGIN"
	setting := os.Getenv("NCCL_TUNER_PLUGIN")
	if setting == "" || strings.EqualFold(setting, "none") {
		d.passf(check, "none is named; weft has none of its own")
		return
	}
	switch found := findLibrary(ctx, fileNames("libnccl-tuner", setting)); {
	case found.Path == "":
		d.add(finding{check, checkWarning, "NCCL would go on without the tuner: " + found.Error, cure})
	case !found.Tuner:
		d.add(finding{check, checkWarning, found.Path + " holds no tuner", cure})
	default:
		d.passf(check, "NCCL would load %s", found.Path)
	}
}
