# How the job is compiled, for whichever GPU and NCCL it is then linked with.

JOB := $(dir $(lastword $(MAKEFILE_LIST)))
JOB_CFLAGS := -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter -pthread
JOB_HEADERS := $(wildcard $(JOB)*.h $(JOB)../../host/*.h $(JOB)../../../cabi/*.h)

# It shares with the C host everything that does not call the plugin.
JOB_SOURCES := $(wildcard $(JOB)*.c) $(addprefix $(JOB)../../host/,main.c ranks.c freeze.c evidence.c strict.c)
JOB_OBJECTS := $(patsubst %.c,$(BUILD)/job/%.o,$(notdir $(JOB_SOURCES)))
vpath %.c $(JOB) $(JOB)../../host

$(BUILD)/job/%.o: %.c $(JOB_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(JOB_CFLAGS) -c -o $@ $<

# After an unload, NCCL 2.28 and 2.29 look for the plugin under the default name alone.
LINK_PLUGIN_NAMES = for name in libnccl-net-weft.so libnccl-net.so; do ln -sf ../libnccl-net-weft.so $(@D)/$$name; done
