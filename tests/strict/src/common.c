#include "common.h"

#include <stdarg.h>
#include <stdatomic.h>

const char *setting(const char *name, const char *fallback) {
	const char *value = getenv(name);
	return value && *value ? value : fallback;
}

bool lacks(const char *feature) { return strstr(setting("STRICT_LACKS", ""), feature) != NULL; }

void violation(const char *format, ...) {
	char rule[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(rule, sizeof rule, format, arguments);
	va_end(arguments);
	fprintf(stderr, "STRICT FABRIC VIOLATION (STRICT_PROFILE=%s STRICT_SEED=%s): %s\n", setting("STRICT_PROFILE", ""),
	        setting("STRICT_SEED", "1"), rule);

	// In a Go program, the abort prints the stack that made the call.
	abort();
}

void *allocate(size_t size) {
	void *memory = calloc(1, size ? size : 1);
	REQUIRE(memory, "no memory for %zu bytes", size);
	return memory;
}

uint64_t new_generator(void) {
	static atomic_uint_fast64_t made;
	return strtoull(setting("STRICT_SEED", "1"), NULL, 0) << 20 | ++made;
}

// A linear congruential generator, read from its better half.
uint32_t below(uint64_t *generator, uint32_t bound) {
	*generator = *generator * 6364136223846793005u + 1442695040888963407u;
	return (*generator >> 32) * bound >> 32;
}
