#include "blas.h"

#include <cblas.h>
#include <string.h>

bool rsi_prepare_blas(rs_rank *rank)
{
    if (openblas_get_parallel() == 0) {
        rs_rank_fail(rank, RS_ERR_SYSTEM,
                     "this OpenBLAS is the serial build, which gives wrong products when threads "
                     "share it; install the pthread build");
        return false;
    }
    if (openblas_get_num_threads() != 1)
        openblas_set_num_threads(1);
    return true;
}

rsi_phrase rsi_blas_text(void)
{
    const char *config = openblas_get_config(), *version = strchr(config, ' ');
    int length = version ? (int)(version + 1 - config + (long)strcspn(version + 1, " ")) : 0;
    return rsi_format("%.*s %s", length, config, openblas_get_corename());
}
