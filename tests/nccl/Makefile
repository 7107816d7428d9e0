# make RELEASE=2.32.3 NCCL=PREFIX builds $(BUILD)/nccl-2.32.3/nccl-host: the scenarios of job/, on
# the NCCL in that prefix and the stand-in GPU. README.md says how to use it.

BUILD ?= ../../build
FOLDER := $(BUILD)/nccl-$(RELEASE)
GPU    := $(BUILD)/gpu/libnvidia-ml.so.1

include job/job.mk

# Under RPATH, unlike RUNPATH, NCCL finds the plugin there too.
$(FOLDER)/nccl-host: $(JOB_OBJECTS) $(GPU)
	@mkdir -p $(@D)
	$(LINK_PLUGIN_NAMES)
	$(CC) -pthread -o $@ $(JOB_OBJECTS) -Wl,--no-as-needed $(GPU) $(NCCL)/lib/libnccl.so.2 -ldl \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN:$$ORIGIN/../gpu:$(NCCL)/lib'

# With this soname, NCCL's dlopen of NVML finds the library that is loaded already.
$(GPU): $(wildcard gpu/*.[ch]) Makefile
	@mkdir -p $(@D)
	$(CC) $(JOB_CFLAGS) -fPIC -fvisibility=hidden -shared -Wl,-soname,$(@F),-z,defs -o $@ gpu/*.c -ldl

.DEFAULT_GOAL := $(FOLDER)/nccl-host
