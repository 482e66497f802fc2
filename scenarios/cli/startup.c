/* Under `ulimit -v`, OpenBLAS can spin for ever before main begins, so this runs before it does:
 * from a program's pre-initialisers, or as the constructor of a library linked with -z initfirst.
 * The C library is not set up yet, and has no environment. */
#include <unistd.h>

#include "allowance.h"
#include "arithmetic.h"
#include "blas.h"
#include "host.h"
#include "platform.h"

static void fit_into_address_space(void)
{
    static const char message[] =
        "ranksim: out of memory: the limit of ulimit -v or -d leaves no room for OpenBLAS\n";
    int64_t limit = rsi_address_space_limit();
    if (limit == INT64_MAX)
        return;
    /* glibc reserves 64 MiB for each of up to eight arenas a core. Give them 1/8 of the limit. */
    rsi_limit_malloc_arenas((int)rsi_min(1 + limit / 8 / (64 << 20), RS_MAX_JOBS));
    if (rsi_restrain_blas())
        return;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(RSI_EXIT_SYSTEM);
}

__attribute__((section(RSI_STARTUP_SECTION),
               used)) static void (*const at_startup)(void) = fit_into_address_space;
