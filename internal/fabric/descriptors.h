#ifndef WEFT_FABRIC_DESCRIPTORS_H
#define WEFT_FABRIC_DESCRIPTORS_H

// Redirects the calls with which libfabric and its loaded providers make
// descriptors. It may be repeated, by one thread at a time.
__attribute__((visibility("hidden"))) void weft_redirect_descriptor_calls(void);

// Returns the errno of libfabric's latest such call, or 0 if that succeeded.
__attribute__((visibility("hidden"))) int weft_latest_errno(void);

// Counts those calls, and wraps around.
__attribute__((visibility("hidden"))) unsigned weft_descriptor_calls(void);

#endif
