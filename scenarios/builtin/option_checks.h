/* Refusing options in a prepare function. */
#ifndef RS_BUILTIN_OPTION_CHECKS_H
#define RS_BUILTIN_OPTION_CHECKS_H

#include <ranksim.h>

/* Refuses an option that `divisor` does not divide, and names the nearest values that would do. */
void require_multiple(rs_rank *r, const char *option, const char *divisor_name, int64_t divisor);

#endif
