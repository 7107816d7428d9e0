# make build        the plugin, its core and the command, in $(BUILD)
# make demo         two processes exchange checked data, then abort a transfer midway
# make demo-nccl    NVIDIA's NCCL over weft over the EFA provider survives a cut NIC and a killed rank
# make install      into $(DESTDIR)$(PREFIX); REPLACE_OFI=1 takes aws-ofi-nccl's names too
# make uninstall    takes that back
# make dist         a relocatable archive for glibc 2.28, in $(DIST); ARCH=arm64 cross-builds
# make test         every test that needs no virtual machine
# make test-nccl    every scenario under every pinned release of NCCL, on a stand-in GPU
# make test-efa     the whole matrices of the EFA provider and the one-sided tables, of which make test runs a slice; takes RUN=pattern
# make test-verbs   transfers and lifecycles on real queue pairs, over Soft-RoCE in a VM
# make test-gpu     NCCL over the plugin on a real GPU, where there is one
#                   test-verbs-suite, -aborts, -failover and -nccl are the longer runs there
# make test-dist    builds both architectures' archives, and runs this one's
# make soak         1,000 cycles of init, connect, transfer, abort and finalize
# make bench        the plugin beside bare libfabric; takes ROUNDS=25 and SECTIONS='tcp shm ...'
# make bench-efa    only what a message costs the host on the EFA provider; takes ROUNDS=15
# make bench-engine what the engine alone spends on a message among many pending, many tags and many idle connections
# make bench-page   writes the results of make bench into docs/performance.md
# make bench-mpi    the Go library's all-reduce beside Open MPI's and MPICH's
# make chaos        1,000 faults on running jobs over TCP, then over EFA, and what they cost; takes FAULTS, SEED and NETWORKS=tcp|efa
# make lint         go vet and golangci-lint
# make compat       checks that all that was released is still there; RELEASE=1 adds what is new

BUILD  ?= build
GO     ?= go
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
DIST   ?= dist
ARCH   = $(shell $(GO) env GOHOSTARCH)
CFLAGS ?= -O2 -g
GOLANGCI_LINT_VERSION := 2.12.2

C_RULES := -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -pthread

# The shim and the core share memory layouts, so each refuses a partner made from other sources.
SOURCES  := $(sort $(shell find . -name '*.[ch]' -o -name '*.go' ! -name '*_test.go' -o -name go.sum | grep -Ev '^./(tests|bench)/'))
BUILD_ID := $(shell cat $(SOURCES) | sha256sum | cut -c 1-12)

PLUGIN := $(BUILD)/libnccl-net-weft.so
CORE   := $(BUILD)/libweft-core.so
HOST   := $(BUILD)/nccl-host
COMMAND := $(BUILD)/weft

# What this machine lacks to run the stand-ins for a GPU and for an EFA NIC, if anything.
NO_STAND_INS = $(shell [ "$$(uname -m)" = x86_64 ] || { echo x86-64; exit; }; \
	{ command -v micromamba || command -v mamba || command -v conda; } >/dev/null || echo micromamba, mamba or conda)

VERSION ?= $(shell scripts/version)

# Go preempts with SIGURG, which would interrupt the host's system calls and take its handler.
CORE_LDFLAGS := -X main.buildID=$(BUILD_ID) -X runtime.godebugDefault=asyncpreemptoff=1 \
	-extldflags=-Wl,-soname,$(notdir $(CORE)),--version-script=$(CURDIR)/cabi/core.map

.PHONY: build plugin host test-programs demo demo-nccl test test-nccl test-efa test-gpu test-verbs soak chaos lint compat clean build-packages test-packages always
.PHONY: install uninstall dist test-dist
.DELETE_ON_ERROR:

build: plugin $(COMMAND)

plugin: $(PLUGIN) $(CORE)

host: $(HOST)

# Go knows best whether the core is stale.
$(CORE): always | build-packages
	$(GO) build -trimpath -buildmode=c-shared -ldflags '$(CORE_LDFLAGS)' -o $@ ./cabi
	@rm -f $(CORE:.so=.h)

# Position-independent, it reuses the packages that were compiled for the core.
$(COMMAND): always | build-packages
	$(GO) build -trimpath -buildmode=pie -ldflags '-X main.version=$(VERSION)' -o $@ ./cmd/weft

$(PLUGIN): $(SOURCES) Makefile | build-packages
	@mkdir -p $(@D)
	$(CC) $(C_RULES) $(CFLAGS) -fPIC -flto -fvisibility=hidden -DWEFT_BUILD_ID='"$(BUILD_ID)"' \
		-shared -o $@ cabi/shim/*.c $(LDFLAGS) -ldl

$(HOST): $(wildcard tests/host/*.[ch] tests/host/*/*.[ch] cabi/*.h cabi/shim/*.h) Makefile | build-packages
	@mkdir -p $(@D)
	$(CC) $(C_RULES) $(CFLAGS) -o $@ tests/host/*.c tests/host/*/*.c $(LDFLAGS) -ldl

# What the black-box tests run. Only the C side is sanitized, so both plugins share one core.
test-programs: plugin host
	$(MAKE) -C tests/strict BUILD=$(abspath $(BUILD))
	$(if $(NO_STAND_INS),,$(MAKE) -C tests/efa BUILD=$(abspath $(BUILD)))
	$(MAKE) BUILD=$(BUILD)/asan BUILD_ID=$(BUILD_ID) CFLAGS='-O1 -g -fsanitize=address' \
		$(BUILD)/asan/$(notdir $(PLUGIN)) host
	ln -sf ../$(notdir $(CORE)) $(BUILD)/asan/
	echo $(BUILD_ID) >$(BUILD)/build-id

install: build
	scripts/install $(if $(filter 1 yes true on,$(REPLACE_OFI)),--replace-ofi) $(BUILD) '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(LIBDIR)'

uninstall:
	scripts/install --remove '$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(LIBDIR)'

dist:
	+scripts/dist $(ARCH) $(VERSION) $(BUILD)/dist-$(ARCH) $(DIST)

demo: plugin host
	@FI_TCP_IFACE=lo FI_NET_IFACE=lo $(HOST) $(PLUGIN) demo

demo-nccl: plugin
	@$(if $(NO_STAND_INS),echo 'This demo needs $(NO_STAND_INS). make demo does not.' >&2; exit 1)
	@tests/nccl/demo $(BUILD)

test: test-packages
	@$(if $(NO_STAND_INS),echo 'Leaving out the tests under NCCL and on the EFA provider: they need $(NO_STAND_INS).')
	scripts/with-libfabrics scripts/with-nccl $(GO) test -race -count=1 -timeout 20m ./...

test-nccl: test-packages
	@$(if $(NO_STAND_INS),echo 'The tests under NCCL need $(NO_STAND_INS).' >&2; exit 1)
	scripts/with-libfabrics scripts/with-nccl $(GO) test -count=1 -timeout 60m -parallel 4 -v ./tests/nccl -matrix

# One package at a time: the second measures stalls, and the first would starve it.
test-efa: test-packages
	$(if $(NO_STAND_INS),$(error the EFA stand-in needs $(NO_STAND_INS)))
	scripts/with-libfabrics $(GO) test -p 1 -count=1 -timeout 60m -run '^Test(EFA|OneSided)/$(RUN)' ./tests ./tests/chaos -whole

test-verbs: test-packages
	@scripts/need-packages verbs
	scripts/softroce --download
	SOFTROCE_TIMEOUT=1200 scripts/with-libfabrics $(GO) test -count=1 -timeout 25m -v -run '^TestVerbs$$' ./tests -verbs

.PHONY: test-verbs-suite test-verbs-aborts test-verbs-failover test-verbs-nccl
test-verbs-suite: VERBS_TEST = (WholeSuite|Lifecycle|Transport|Windows)
test-verbs-aborts: VERBS_TEST = ManyAborts
test-verbs-failover: VERBS_TEST = Failover
test-verbs-nccl: VERBS_TEST = UnderNCCL
test-verbs-nccl: VERBS_NEEDS = scripts/with-nccl
test-verbs-suite test-verbs-aborts test-verbs-failover test-verbs-nccl: test-packages
	@scripts/need-packages verbs
	SOFTROCE_TIMEOUT=3600 scripts/with-libfabrics $(VERBS_NEEDS) \
		$(GO) test -count=1 -timeout 70m -v -run '^TestVerbs$(VERBS_TEST)$$' ./tests -verbs

test-gpu: plugin
	@tests/gpu/run $(BUILD)

test-dist: test-packages
	scripts/with-libfabrics $(GO) test -count=1 -timeout 30m -v -run '^TestDist$$' ./tests/install -dist

soak: test-packages
	scripts/with-libfabrics $(GO) test -count=1 -timeout 60m -v -run '^TestSoak$$' ./tests -cycles 1000

.PHONY: bench bench-efa bench-engine bench-page bench-mpi bench-programs
ROUNDS ?= 25
BENCH = $(GO) run ./bench -build $(BUILD) -sections '$(SECTIONS)'

bench: bench-programs test-packages
	scripts/with-libfabrics $(BENCH) -rounds $(ROUNDS)

bench-efa: SECTIONS = efa
bench-efa: ROUNDS = 15
bench-efa: bench

bench-engine:
	$(GO) test ./internal/flow -run '^$$' -bench Growth

bench-page:
	$(BENCH) -page docs/performance.md

bench-mpi: $(COMMAND)
	bench/collective/compare $(COMMAND) --rounds $(ROUNDS)

bench-programs: plugin $(BUILD)/bench/host $(BUILD)/bench/floor.so $(BUILD)/bench/rdma.so
	$(if $(NO_STAND_INS),,$(MAKE) -C tests/efa BUILD=$(abspath $(BUILD)))

# With -flto, the calls that it shares with the test host are inlined into the timed loops.
$(BUILD)/bench/host: $(wildcard bench/host/*.[ch] tests/host/*.[ch] cabi/*.h cabi/shim/*.h) Makefile | build-packages
	@mkdir -p $(@D)
	$(CC) $(C_RULES) $(CFLAGS) -flto -o $@ bench/host/*.c $(addprefix tests/host/,main.c plugin.c rma.c ranks.c freeze.c evidence.c) $(LDFLAGS) -ldl

$(BUILD)/bench/%.so: bench/floor/%.c cabi/shim/nccl.h cabi/shim/nccl_rma.h Makefile | build-packages
	@mkdir -p $(@D)
	$(CC) $(C_RULES) $(CFLAGS) $(CGO_CFLAGS) -fPIC -shared -o $@ $< $(LDFLAGS) $(CGO_LDFLAGS) -lfabric

NETWORKS ?= tcp efa
CHAOS = scripts/with-libfabrics $(GO) test ./tests/chaos -count=1 -timeout 60m -v -clusters 2 -faults $(or $(FAULTS),1000) -seed $(or $(SEED),1)

chaos: test-packages
	$(if $(filter-out tcp efa,$(NETWORKS)),$(error NETWORKS may name tcp and efa, not $(NETWORKS)))
	$(if $(filter tcp,$(NETWORKS)),$(CHAOS) -run '^TestChaos$$')
	$(if $(filter efa,$(NETWORKS)),$(CHAOS) -run '^TestChaosOnEFA$$')

lint: build-packages
	$(GO) vet ./...
	prefix=$$(scripts/conda-prefix golangci-lint=$(GOLANGCI_LINT_VERSION)) && "$$prefix/bin/golangci-lint" run

# With the command's flags, it reuses the packages that were compiled for it.
compat: build
	$(GO) test -trimpath -buildmode=pie -count=1 -v ./tests/compat -built $(abspath $(BUILD)) $(if $(filter 1,$(RELEASE)),-release)

clean:
	rm -rf $(BUILD)

build-packages:
	@scripts/need-packages build

test-packages:
	@scripts/need-packages build test
