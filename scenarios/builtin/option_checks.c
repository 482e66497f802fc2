#include "option_checks.h"

/* fuzz redraws only the options that a refusal names as --name, so name all of a rule's. */
void require_multiple(rs_rank *r, const char *option, const char *divisor_name, int64_t divisor)
{
    long long value = rs_int(r, option), below = value - value % divisor;
    if (below == value)
        return;
    if (below > 0)
        rs_fail(r,
                "--%s %lld is not a multiple of %s, %lld; the nearest that work are %lld and %lld",
                option, value, divisor_name, (long long)divisor, below, below + divisor);
    rs_fail(r, "--%s %lld is not a multiple of %s, %lld; the nearest that works is %lld", option,
            value, divisor_name, (long long)divisor, (long long)divisor);
}
