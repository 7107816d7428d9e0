#ifndef WEFT_FABRIC_SIGNALS_H
#define WEFT_FABRIC_SIGNALS_H

// Saving and restoring the handlers that providers are known to replace.
// There is one saved set, so callers take turns.
__attribute__((visibility("hidden"))) void weft_save_signals(void);
__attribute__((visibility("hidden"))) void weft_restore_signals(void);

#endif
