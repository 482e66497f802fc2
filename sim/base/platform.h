/* What Linux and macOS do differently. All other code keeps to what both have. */
#ifndef RSI_PLATFORM_H
#define RSI_PLATFORM_H

#include "text.h"

/* Names the running kernel, so containers on one machine get the same. Empty if it is unknown. */
rsi_phrase rsi_boot_id(void);

#endif
