# Builds $(BUILD)/efa-nic and $(BUILD)/libefa-standin.so. README.md says how to use them.

BUILD ?= ../../build

# Debian's rdma-core is older than the calls that libfabric makes, so the headers are those that
# come with conda-forge's libfabric.
COMPILE = prefix=$$(../../scripts/conda-prefix libfabric=2.6) && mkdir -p $(@D) && \
	$(CC) -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter -pthread -isystem "$$prefix/include"

.PHONY: all
all: $(BUILD)/efa-nic $(BUILD)/libefa-standin.so

$(BUILD)/efa-nic: $(wildcard nic/*.[ch]) bus.c bus.h Makefile
	$(COMPILE) -o $@ nic/*.c bus.c

$(BUILD)/libefa-standin.so: $(wildcard verbs/*.[ch]) verbs/exports.map bus.c bus.h pace.h Makefile
	$(COMPILE) -fPIC -shared -Wl,-z,defs,--version-script=verbs/exports.map -o $@ verbs/*.c bus.c
