package main

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

// How NCCL's table of version 6 begins.
typedef void (*logger)(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);
typedef struct {
	const char *name;
	int (*init)(logger);
} table;

static char last_warning[1024];

static void keep_warning(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
	enum { WARN = 2 };
	va_list arguments;
	va_start(arguments, format);
	if (level == WARN) vsnprintf(last_warning, sizeof last_warning, format, arguments);
	va_end(arguments);
}

// Returns NULL, or why init failed. Without NCCL_NET, the plugin would put off its refusal.
static const char *start_plugin(table *plugin) {
	setenv("NCCL_NET", plugin->name, 1);
	return plugin->init(keep_warning) ? last_warning : NULL;
}

// Sets text to the library's path, or to why there is none.
static void *open_library(const char *name, const char **text) {
	struct link_map *map;
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	if (library && dlinfo(library, RTLD_DI_LINKMAP, &map)) library = NULL;
	*text = library ? map->l_name : dlerror();
	return library;
}
*/
import "C"

import (
	"bytes"
	"fmt"
	"os"
	"unsafe"

	"github.com/spf13/cobra"
)

// loadCommand opens a library as NCCL would, for the doctor, in a process that then ends.
const loadCommand = "load-library"

type loadResult struct {
	Path  string // empty if it could not be opened
	Name  string // that it gives NCCL; empty unless it is weft's plugin
	Tuner bool
	Error string
}

func newLoadCommand() *cobra.Command {
	cmd := &cobra.Command{Use: loadCommand + " NAME", Hidden: true, Args: cobra.ExactArgs(1)}
	start := cmd.Flags().Bool("start", false, "call init, if the library is weft's plugin")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return printJSON(cmd.OutOrStdout(), loadLibrary(args[0], *start))
	}
	return cmd
}

func loadLibrary(name string, start bool) loadResult {
	var text *C.char
	library := C.open_library(C.CString(name), &text)
	if library == nil {
		return loadResult{Error: C.GoString(text)}
	}
	defer C.dlclose(library) // this stops the plugin, which Go's exit would not
	symbol := func(name string) unsafe.Pointer { return C.dlsym(library, C.CString(name)) }
	result := loadResult{Path: C.GoString(text)}
	const newestTuner = 16 // leaves room for those to come
	for version := 1; version <= newestTuner; version++ {
		result.Tuner = result.Tuner || symbol(fmt.Sprint("ncclTunerPlugin_v", version)) != nil
	}

	// The plugin answers to other plugins' names, so it is known by the core that it loads.
	contents, _ := os.ReadFile(result.Path)
	plugin := (*C.table)(symbol("ncclNetPlugin_v6"))
	if plugin == nil || !bytes.Contains(contents, []byte("libweft-core.so")) {
		return result
	}
	if result.Name = C.GoString(plugin.name); start {
		if warning := C.start_plugin(plugin); warning != nil {
			result.Error = "init failed: " + C.GoString(warning)
		}
	}
	return result
}
