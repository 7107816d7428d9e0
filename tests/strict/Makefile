# Builds $(BUILD)/libstrict.so. README.md says how to use it.

BUILD ?= ../../build

# With this soname, a dlopen of the CUDA driver finds the preloaded library.
$(BUILD)/libstrict.so: $(wildcard src/*.[ch]) strict.h ../../internal/fabric/newer.h Makefile
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter -Wno-deprecated-declarations \
		-fPIC -fvisibility=hidden -pthread -shared -Wl,-soname,libcuda.so.1,-z,defs -o $@ src/*.c -ldl
