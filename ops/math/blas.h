/* The BLAS library behind the products. */
#ifndef RSI_BLAS_H
#define RSI_BLAS_H

#include <ranksim/tensor.h>

#include "text.h"

/* Holds OpenBLAS to one thread, and fails the rank if it is a build that threads cannot share. */
bool rsi_prepare_blas(rs_rank *rank);

/* Such as "OpenBLAS 0.3.21 Zen": what decides the bits of a product. */
rsi_phrase rsi_blas_text(void);

#endif
