# make NCCL=FILE builds $(BUILD)/real-gpu/nccl-host: the scenarios of ../nccl/job, on that libnccl.so.2
# and the real CUDA runtime.

BUILD ?= ../../build

include ../nccl/job/job.mk

$(BUILD)/real-gpu/nccl-host: $(JOB_OBJECTS) $(NCCL)
	@mkdir -p $(@D)
	$(LINK_PLUGIN_NAMES)
	nvcc -o $@ $(JOB_OBJECTS) -Xlinker '$(NCCL),--disable-new-dtags,-rpath,$(abspath $(@D)):$(dir $(NCCL))'

.DEFAULT_GOAL := $(BUILD)/real-gpu/nccl-host
