/* How much of the machine this process may use. INT64_MAX stands for no limit. */
#ifndef RSI_ALLOWANCE_H
#define RSI_ALLOWANCE_H

#include <stdint.h>

/* The machine's, or less where the affinity mask or a cgroup says so. */
int64_t rsi_usable_cores(void);
int64_t rsi_usable_memory(void);

/* The lesser of `ulimit -v` and `ulimit -d`, in bytes. */
int64_t rsi_address_space_limit(void);

/* The tightest limits on the process's own cgroups, v1 or v2, and on their ancestors. A CPU quota
 * is rounded up to whole cores. `root` goes before every path, and is "" but for tests. */
int64_t rsi_cgroup_cores(const char *root);
int64_t rsi_cgroup_memory(const char *root);

#endif
