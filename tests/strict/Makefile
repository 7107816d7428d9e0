# Builds $(BUILD)/libstrict.so and the stand-in for GDRCopy. README.md says how to use them.

BUILD ?= ../../build

.PHONY: all
all: $(BUILD)/libstrict.so $(BUILD)/libstrict-gdrcopy.so

$(BUILD)/libstrict-gdrcopy.so: gdrcopy/gdrcopy.c Makefile
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter \
		-fPIC -pthread -shared -Wl,-soname,libgdrapi.so.2,-z,defs -o $@ $< -ldl

# With this soname, a dlopen of the CUDA driver finds the preloaded library.
$(BUILD)/libstrict.so: $(wildcard src/*.[ch]) strict.h ../../internal/fabric/newer.h Makefile
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter -Wno-deprecated-declarations \
		-fPIC -fvisibility=hidden -pthread -shared -Wl,-soname,libcuda.so.1,-z,defs -o $@ src/*.c -ldl
