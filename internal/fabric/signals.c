#define _GNU_SOURCE
#include "signals.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>

static const int coveted[] = {SIGINT, SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGABRT};
enum { COVETED = sizeof coveted / sizeof *coveted };

static struct sigaction saved[COVETED];

void weft_save_signals(void) {
	for (int i = 0; i < COVETED; i++)
		sigaction(coveted[i], NULL, &saved[i]);
}

void weft_restore_signals(void) {
	for (int i = 0; i < COVETED; i++) {
		struct sigaction now;
		if (sigaction(coveted[i], NULL, &now) == 0 && now.sa_handler != saved[i].sa_handler)
			sigaction(coveted[i], &saved[i], NULL);
	}
}

// Debian's libfabric links libinfinipath, which takes these signals as it
// loads. Go would pass them on to it, and an interrupted program would exit
// with status 1 instead of dying of its signal. The priority runs this before
// the Go runtime looks at the handlers.
__attribute__((constructor(101))) static void evict_infinipath(void) {
	for (int i = 0; i < COVETED; i++) {
		struct sigaction now;
		Dl_info owner;
		if (sigaction(coveted[i], NULL, &now) == 0 && dladdr((void *)now.sa_handler, &owner) &&
		    strstr(owner.dli_fname, "libinfinipath"))
			signal(coveted[i], SIG_DFL);
	}
}
