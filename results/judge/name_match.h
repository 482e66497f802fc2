/* Shell patterns with bash's extended forms, which among C libraries only glibc's fnmatch has. */
#ifndef RSI_NAME_MATCH_H
#define RSI_NAME_MATCH_H

#include <stdbool.h>

bool rsi_name_matches(const char *pattern, const char *name);

#endif
